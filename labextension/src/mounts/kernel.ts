/**
 * The line to an explorer in a kernel that the page can reach itself. It needs no widget manager,
 * which waits for a busy cell. Messages go out on the control channel (see `jupyter/control.py`),
 * and what the widget sends is read off the kernel's broadcasts.
 */

import type { Kernel, KernelMessage } from '@jupyterlab/services';
import { type Link, type Message, uniqueId } from './link';

type Broadcast = {
  comm_id?: string;
  data?: { method: string; content?: Message; state?: { _trial?: number | null } };
};

const ENDINGS = ['restarting', 'autorestarting', 'terminating', 'dead'];

export function kernelLink(kernel: Kernel.IKernelConnection, key: string, comm: string): Link {
  const unheard = new Set<string>();
  const ours = uniqueId();
  const message = (channel: string, type: string, content: object) =>
    ({
      channel,
      header: {
        msg_id: `${ours}-${uniqueId()}`,
        msg_type: type,
        session: kernel.clientId,
        username: kernel.username,
        date: new Date().toISOString(),
        version: '5.3',
      },
      parent_header: {},
      metadata: {},
      buffers: [],
      content,
    }) as never; // JupyterLab types only the kinds of message that it knows
  return {
    key,
    async send(content) {
      unheard.add(content.id);
      await kernel.sendControlMessage(
        message('control', 'ansor_explorer_request', { to: key, content }),
      ).done;
      if (unheard.delete(content.id)) throw new Error('The kernel has no such explorer.');
    },
    select(_trial) {
      const data = { method: 'update', state: { _trial }, buffer_paths: [] };
      kernel.sendShellMessage(message('shell', 'comm_msg', { comm_id: comm, data }));
    },
    listen({ receive, selected, gone, closed }) {
      const hear = (
        _: unknown,
        { header, parent_header, content }: KernelMessage.IIOPubMessage,
      ) => {
        const { comm_id, data } = content as Broadcast;
        if (comm_id !== comm) return;
        if (header.msg_type === 'comm_close') return closed();
        if (data?.content && 'received' in data.content) unheard.delete(data.content.received);
        else if (data?.content) receive(data.content);
        const echo = data?.method === 'echo_update' && parent_header.msg_id.startsWith(ours);
        if (data?.state?._trial !== undefined && !echo) selected(data.state._trial);
      };
      const watch = () => ENDINGS.includes(kernel.status) && gone();
      kernel.iopubMessage.connect(hear);
      kernel.statusChanged.connect(watch);
      kernel.disposed.connect(gone);
      return () => {
        kernel.iopubMessage.disconnect(hear);
        kernel.statusChanged.disconnect(watch);
        kernel.disposed.disconnect(gone);
      };
    },
  };
}
