import { URLExt } from '@jupyterlab/coreutils';
import { ServerConnection } from '@jupyterlab/services';
import type { Reply } from '../protocol';

/** Post to one of the handlers in `jupyter/server.py`. */
export async function post(
  settings: ServerConnection.ISettings,
  handler: string,
  body: object,
): Promise<Reply> {
  const url = URLExt.join(settings.baseUrl, 'ansor-explorer', handler);
  try {
    const response = await ServerConnection.makeRequest(
      url,
      { method: 'POST', body: JSON.stringify(body) },
      settings,
    );
    if (response.ok) return await response.json();
    return {
      error: `The Jupyter server answered ${response.status} ${response.statusText}. Is its ansor_explorer extension enabled?`,
    };
  } catch {
    return { error: 'The Jupyter server cannot be reached.' };
  }
}
