/**
 * The widget's `_esm`. It is stored with every widget, so it only finds the app: in the JupyterLab
 * extension if there is one, or else by asking the kernel, once for each page.
 */

import type { Model } from './mounts/widget';

function fromKernel(model: Model): Promise<typeof import('./index')> {
  return new Promise((resolve) => {
    const receive = (message: object) => {
      if (!('app' in message)) return;
      model.off('msg:custom', receive);
      const url = URL.createObjectURL(
        new Blob([message.app as string], { type: 'text/javascript' }),
      );
      resolve(import(url));
    };
    model.on('msg:custom', receive);
    model.send({ wants: 'app' });
  });
}

export default {
  async render({ model, el }: { model: Model; el: HTMLElement }) {
    const app = await (globalThis.loadAnsorExplorer?.() ?? fromKernel(model));
    globalThis.loadAnsorExplorer ??= async () => app;
    return app.mountWidget(el, model);
  },
};
