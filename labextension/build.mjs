/**
 * Builds the app into ../ansor_explorer/static and the JupyterLab extension around it.
 * With --app, only the app, which is all that the HTML export needs.
 */

import { execFileSync } from 'node:child_process';
import { copyFileSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { build } from 'esbuild';

const STATIC = '../ansor_explorer/static';
const shared = { bundle: true, format: 'esm', target: 'es2022', logLevel: 'warning' };

/** Style sheets become text, which the app adds to whichever page it is on. */
const cssAsText = {
  name: 'css-as-text',
  setup(builder) {
    builder.onLoad({ filter: /\.css$/ }, async ({ path }) => {
      const sheet = await build({ entryPoints: [path], bundle: true, minify: true, write: false });
      return { contents: sheet.outputFiles[0].text, loader: 'text' };
    });
  },
};

/** The licence of every package that has code in the bundle. */
function notices(metafile) {
  const folders = Object.keys(metafile.inputs).flatMap(
    (path) => path.match(/^.*node_modules\/(@[^/]+\/)?[^/]+/)?.[0] ?? [],
  );
  return [...new Set(folders)]
    .sort()
    .map((folder) => {
      const { name, version } = JSON.parse(readFileSync(`${folder}/package.json`, 'utf8'));
      const licence = readdirSync(folder).find((file) => /^licen[cs]e/i.test(file));
      return `${name} ${version}\n\n${readFileSync(`${folder}/${licence}`, 'utf8').trim()}\n`;
    })
    .join(`\n${'-'.repeat(80)}\n`);
}

const app = await build({
  ...shared,
  entryPoints: ['src/index.ts'],
  outfile: `${STATIC}/app.js`,
  minify: true,
  metafile: true,
  plugins: [cssAsText],
});
writeFileSync(`${STATIC}/third-party-notices.txt`, notices(app.metafile));
await build({
  ...shared,
  entryPoints: ['src/loader.ts'],
  outfile: `${STATIC}/loader.js`,
  minify: true,
});

if (!process.argv.includes('--app')) {
  // The plugin imports the finished app on demand, so JupyterLab's start-up does not pay for it.
  const appOnDemand = {
    name: 'app-on-demand',
    setup: (builder) =>
      builder.onResolve({ filter: /^\.\.\/index$/ }, () => ({ path: './app.js', external: true })),
  };
  await build({
    ...shared,
    entryPoints: ['src/lab/index.ts'],
    outfile: 'lib/lab.js',
    packages: 'external',
    plugins: [appOnDemand],
  });
  copyFileSync(`${STATIC}/app.js`, 'lib/app.js');
  const builder = 'node_modules/@jupyter/builder/lib/build-labextension.js';
  const core = 'node_modules/@jupyterlab/core-meta/core.package.json';
  execFileSync(process.execPath, [builder, '--core-package-file', core, '.'], { stdio: 'inherit' });
  copyFileSync(
    `${STATIC}/third-party-notices.txt`,
    '../ansor_explorer/labextension/third-party-notices.txt',
  );
}
