import { useLayoutEffect, useRef, useState } from 'preact/hooks';

/** A ref for an element, and the size of that element's content in pixels. */
export function useSize<E extends HTMLElement = HTMLDivElement>() {
  const ref = useRef<E>(null);
  const [size, setSize] = useState({ width: 0, height: 0 });
  useLayoutEffect(() => {
    const element = ref.current as E;
    const measure = () => {
      const { clientWidth: width, clientHeight: height } = element;
      // A notebook hides cells that are scrolled away; their drawings are kept.
      if (width)
        setSize((old) => (old.width === width && old.height === height ? old : { width, height }));
    };
    const observer = new ResizeObserver(measure);
    observer.observe(element);
    measure();
    return () => observer.disconnect();
  }, []);
  return { ref, ...size };
}

/** Scroll the nearest scrolling view, and not the notebook around it, to a little above an element. */
export function scrollTo(element: Element | null | undefined, above = 60): void {
  const view = element?.closest('.ax-scroll');
  if (element && view)
    view.scrollTop +=
      element.getBoundingClientRect().top - view.getBoundingClientRect().top - above;
}

/** A cleared context that draws in CSS pixels at the screen's own resolution. */
export function blankCanvas(canvas: HTMLCanvasElement, width: number, height: number) {
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  canvas.style.width = `${width}px`;
  canvas.style.height = `${height}px`;
  const context = canvas.getContext('2d') as CanvasRenderingContext2D;
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}
