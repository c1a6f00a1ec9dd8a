/** Run files as JupyterLab documents. They need no kernel. */

import {
  ABCWidgetFactory,
  type DocumentRegistry,
  DocumentWidget,
  TextModelFactory,
} from '@jupyterlab/docregistry';
import type { Contents, ServerConnection } from '@jupyterlab/services';
import { Widget } from '@lumino/widgets';
import { post } from './server';

export const MODEL_NAME = 'ansor-explorer';

/** With no file format, JupyterLab leaves the file on the server instead of downloading it. */
export class UnreadModelFactory extends TextModelFactory {
  override get name() {
    return MODEL_NAME;
  }

  override get fileFormat() {
    return null as Contents.FileFormat;
  }
}

export class ViewerFactory extends ABCWidgetFactory<DocumentWidget> {
  constructor(
    options: DocumentRegistry.IWidgetFactoryOptions<DocumentWidget>,
    private readonly settings: ServerConnection.ISettings,
  ) {
    super(options);
  }

  protected createNewWidget(context: DocumentRegistry.Context): DocumentWidget {
    const content = new Widget();
    content.node.style.overflow = 'auto';
    void globalThis.loadAnsorExplorer?.().then((app) => {
      if (content.isDisposed) return;
      const unmount = app.mountViewer(content.node, (view, args) =>
        post(this.settings, 'view', { path: context.localPath, view, args }),
      );
      content.disposed.connect(unmount);
    });
    const widget = new DocumentWidget({ content, context });
    widget.toolbar.hide();
    return widget;
  }
}
