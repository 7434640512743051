// Charts, drawn by uPlot in the page's colours.

/** A colour of dashboard.css, such as "accent". uPlot calls the result at each drawing, so it follows the theme. */
export function colour(name, opacityHex = "") {
  return () => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim() + opacityHex;
}

/** uPlot's options for an axis, with the page's look. */
export function axis(options = {}) {
  const grid = { stroke: colour("line"), width: 1 };
  return { stroke: colour("muted"), font: "11px system-ui", ticks: { show: false }, grid, ...options };
}

/** A uPlot that stays as wide as `holder`. It takes uPlot's own options, which must have a `height`. */
export function newChart(holder, options, data = options.series.map(() => [])) {
  const chart = new uPlot({ width: holder.clientWidth, ...options }, data, holder);
  const observer = new ResizeObserver(() => {
    if (holder.clientWidth) chart.setSize({ width: holder.clientWidth, height: options.height });
  });
  observer.observe(holder);
  (chart.hooks.destroy ??= []).push(() => observer.disconnect());
  return chart;
}
