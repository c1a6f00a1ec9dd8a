/**
 * An explorer as a cell's output. The widget manager would show "Loading widget..." for as long as a
 * cell is busy, and an error once the kernel is gone, so in a notebook we draw that output ourselves.
 */

import type { ICodeCellModel } from '@jupyterlab/cells';
import type { NotebookPanel } from '@jupyterlab/notebook';
import type { IRenderMime } from '@jupyterlab/rendermime';
import { KernelMessage } from '@jupyterlab/services';
import { Panel, Widget } from '@lumino/widgets';

const MIME_TYPE = 'application/vnd.ansor-explorer+json';
const PICTURE = 'ansor_explorer_picture';
const BEFORE_WIDGETS = -100;

class Output extends Panel implements IRenderMime.IRenderer {
  constructor(private readonly notebook: NotebookPanel) {
    super();
  }

  async renderModel(model: IRenderMime.IMimeModel): Promise<void> {
    for (const earlier of [...this.widgets]) earlier.dispose();
    const { key, comm } = model.data[MIME_TYPE] as { key: string; comm: string };
    const live = new Widget();
    this.addWidget(live);
    void this.connect(live, key, comm);
    if (!model.data['text/html']) return;
    const picture = this.notebook.content.rendermime.createRenderer('text/html');
    picture.addClass(`ax-picture-${key}`);
    this.addWidget(picture);
    await picture.renderModel(model);
  }

  private async connect(live: Widget, key: string, comm: string) {
    const { sessionContext } = this.notebook;
    const [app] = await Promise.all([globalThis.loadAnsorExplorer?.(), sessionContext.ready]);
    if (!app || live.isDisposed) return;
    const kernel = sessionContext.session?.kernel;
    live.disposed.connect(
      app.mountLink(live.node, kernel ? app.kernelLink(kernel, key, comm) : null),
    );
  }
}

/** JupyterLab forgets on a reload which output a display's id stands for, so we find it by its mark. */
function replacePicture(notebook: NotebookPanel, message: KernelMessage.IMessage) {
  if (!KernelMessage.isUpdateDisplayDataMsg(message)) return;
  const { data, metadata } = message.content;
  if (!metadata[PICTURE]) return;
  for (const cell of notebook.model?.cells ?? []) {
    const { outputs } = cell as Partial<ICodeCellModel>;
    for (let at = 0; outputs && at < outputs.length; at++) {
      const held = outputs.get(at);
      if (
        held.metadata[PICTURE] === metadata[PICTURE] &&
        held.data['text/html'] !== data['text/html']
      )
        outputs.set(at, { output_type: 'display_data', data, metadata });
    }
  }
}

export function showExplorersIn(notebook: NotebookPanel): void {
  notebook.content.rendermime.addFactory(
    { safe: false, mimeTypes: [MIME_TYPE], createRenderer: () => new Output(notebook) },
    BEFORE_WIDGETS,
  );
  notebook.sessionContext.iopubMessage.connect((_, message) => replacePicture(notebook, message));
}
