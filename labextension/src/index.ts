/** The bundle's entry: one function for each host. */

export { mountPage } from './hosts/page';
export { mountViewer } from './hosts/viewer';
export { mountWidget } from './hosts/widget';
