// Keeps steps expanded and rescales the timeline bars after each htmx swap.

const listSteps = (selectorSuffix = "") => [...document.querySelectorAll(`.step${selectorSuffix}`)];
let expandedSteps = [];

document.addEventListener("htmx:beforeSwap", () => {
  expandedSteps = listSteps("[open]");
});

document.addEventListener("htmx:afterSettle", () => {
  for (const step of expandedSteps) if (!step.isConnected) document.getElementById(step.id)?.setAttribute("open", "");
  const paths = document.getElementById("tail")?.dataset.bars?.split(",");
  if (paths) listSteps(" svg.bar > path").forEach((bar, index) => bar.setAttribute("d", paths[index]));
});

document.addEventListener("click", ({ target }) => {
  if (target.id !== "toggle-steps") return;
  const isExpanded = target.toggleAttribute("data-open");
  for (const step of listSteps()) step.open = isExpanded;
  target.textContent = isExpanded ? "Collapse all" : "Expand all";
});
