// Which module draws each address. This runs first and imports nothing, so that the first page's
// modules arrive with the shared ones, and not one import after another.

const ROUTES = [
  { path: /^\/?$/, module: "overview", section: "overview" },
  { path: /^\/results$/, module: "results", section: "results" },
  { path: /^\/results\/(\d+)$/, module: "result", section: "results", plots: "result-search" },
  { path: /^\/jobs$/, module: "jobs", section: "jobs" },
  { path: /^\/jobs\/new$/, module: "new-job" },
  { path: /^\/jobs\/(\w+)$/, module: "job", section: "jobs", plots: "job-workload" },
];

export function address() {
  const [, path, search] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  const route = ROUTES.find((each) => each.path.test(path));
  return { path, route, query: Object.fromEntries(new URLSearchParams(search)) };
}

function preload(name) {
  const href = import.meta.resolve(`./${name}.js`);
  document.head.append(
    Object.assign(document.createElement("link"), { rel: "modulepreload", href }),
  );
}

const { route } = address();
if (route) preload(`pages/${route.module}`);
if (route?.plots) [`pages/${route.plots}`, "charts"].forEach(preload);
