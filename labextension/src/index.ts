/** The bundle's entry: one function for each place that the app is shown in. */

export { kernelLink } from './mounts/kernel';
export { mountLink } from './mounts/link';
export { mountPage } from './mounts/page';
export { mountViewer } from './mounts/viewer';
export { mountWidget } from './mounts/widget';
