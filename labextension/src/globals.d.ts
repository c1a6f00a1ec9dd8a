declare module '*.css' {
  const text: string;
  export default text;
}

/** Set by the JupyterLab extension, so that widgets need not fetch the app from their kernel. */
declare var loadAnsorExplorer: (() => Promise<typeof import('./index')>) | undefined;
