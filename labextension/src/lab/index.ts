/** The JupyterLab plugins: the run file viewer, explorers in cells, and the launcher's commands. */

import { ILayoutRestorer, type JupyterFrontEndPlugin } from '@jupyterlab/application';
import { ICommandPalette, showErrorMessage, WidgetTracker } from '@jupyterlab/apputils';
import type { DocumentWidget } from '@jupyterlab/docregistry';
import { IDefaultFileBrowser } from '@jupyterlab/filebrowser';
import { ILauncher } from '@jupyterlab/launcher';
import { NotebookActions, type NotebookPanel } from '@jupyterlab/notebook';
import { fileIcon, LabIcon } from '@jupyterlab/ui-components';
import { showExplorersIn } from './output';
import { post } from './server';
import { MODEL_NAME, UnreadModelFactory, ViewerFactory } from './viewer';

const NAME = 'Ansor Explorer';
const FIRST_CELL = 'import ansor_explorer as ax\n\nexplorer = ax.explore()';

const icon = new LabIcon({
  name: 'ansor-explorer:tree',
  svgstr: `<svg xmlns="http://www.w3.org/2000/svg" width="16" viewBox="0 0 24 24">
    <path d="M4 12h15M19 4.5h-5q-4 0-4 4v7q0 4 4 4h5" fill="none" stroke="#8a8f98" stroke-width="2"/>
    <circle cx="4" cy="12" r="3" fill="#8a8f98"/><circle cx="19" cy="4.5" r="3" fill="#3b8fd9"/>
    <circle cx="19" cy="12" r="3" fill="#e8930c"/><circle cx="19" cy="19.5" r="3" fill="#12a57a"/></svg>`,
});

globalThis.loadAnsorExplorer = () => import('../index');

const viewer: JupyterFrontEndPlugin<void> = {
  id: 'ansor-explorer:viewer',
  description: 'Opens run files and Ansor logs in the explorer.',
  autoStart: true,
  optional: [ILayoutRestorer],
  activate({ docRegistry, serviceManager }, restorer: ILayoutRestorer | null) {
    docRegistry.addFileType({
      name: 'ansor',
      displayName: 'Ansor Explorer run',
      extensions: ['.ansor', '.ansor.gz'],
      icon,
    });
    // What a log holds cannot be told from its name, so these only get an entry under Open With.
    docRegistry.addFileType({
      name: 'tuning-log',
      displayName: 'Log',
      extensions: ['.log', '.jsonl', '.log.gz', '.json.gz', '.jsonl.gz'],
      mimeTypes: ['text/plain'],
      icon: fileIcon,
    });
    docRegistry.addModelFactory(new UnreadModelFactory());
    const factory = new ViewerFactory(
      {
        name: NAME,
        modelName: MODEL_NAME,
        fileTypes: ['ansor', 'json', 'jsonl', 'tuning-log'],
        defaultFor: ['ansor'],
        readOnly: true,
      },
      serviceManager.serverSettings,
    );
    docRegistry.addWidgetFactory(factory);
    const tracker = new WidgetTracker<DocumentWidget>({ namespace: 'ansor-explorer' });
    factory.widgetCreated.connect((_, widget) => {
      widget.title.icon = icon;
      widget.context.pathChanged.connect(() => void tracker.save(widget));
      void tracker.add(widget);
    });
    void restorer?.restore(tracker, {
      command: 'docmanager:open',
      args: (widget) => ({ path: widget.context.path, factory: NAME }),
      name: (widget) => widget.context.path,
    });
  },
};

const launchers: JupyterFrontEndPlugin<void> = {
  id: 'ansor-explorer:commands',
  description: 'Launcher cards and palette commands for a new explorer and the tour.',
  autoStart: true,
  optional: [ILauncher, ICommandPalette, IDefaultFileBrowser],
  activate(
    { commands, serviceManager },
    launcher: ILauncher | null,
    palette: ICommandPalette | null,
    browser: IDefaultFileBrowser | null,
  ) {
    const add = (command: string, label: string, execute: (folder: string) => Promise<unknown>) => {
      commands.addCommand(command, {
        label,
        icon: (args) => (args.isPalette ? undefined : icon),
        execute: (args) => execute(String(args.cwd ?? browser?.model.path ?? '')),
      });
      launcher?.add({ command, category: NAME });
      palette?.addItem({ command, category: NAME, args: { isPalette: true } });
    };
    add('ansor-explorer:new', 'New Ansor Explorer', async (cwd) => {
      const kernelName = serviceManager.kernelspecs.specs?.default;
      const panel: NotebookPanel = await commands.execute('notebook:create-new', {
        cwd,
        kernelName,
      });
      await Promise.all([panel.context.ready, panel.sessionContext.ready]);
      panel.content.activeCell?.model.sharedModel.setSource(FIRST_CELL);
      await NotebookActions.run(panel.content, panel.sessionContext);
    });
    add('ansor-explorer:tour', 'Ansor Explorer Tour', async (folder) => {
      const reply = await post(serviceManager.serverSettings, 'tour', { path: folder });
      if ('error' in reply) return showErrorMessage(NAME, reply.error);
      return commands.execute('docmanager:open', { path: reply.answer as string });
    });
  },
};

const outputs: JupyterFrontEndPlugin<void> = {
  id: 'ansor-explorer:outputs',
  description: "Shows the explorers in a notebook's cells, and keeps their saved pictures fresh.",
  autoStart: true,
  activate({ docRegistry }) {
    docRegistry.addWidgetExtension('Notebook', {
      createNew: (notebook) => showExplorersIn(notebook as NotebookPanel),
    });
  },
};

export default [viewer, launchers, outputs];
