// The filter, the contents and the buttons.
const filter = document.querySelector("#filter");

// Each choice holds the names of its arms, and "all" holds none.
function passesBut(ignored) {
  const chosen = [...filter.querySelectorAll("select")].filter((one) => one.name !== ignored && one.selectedIndex);
  const sets = chosen.map((one) => new Set(JSON.parse(one.value)));
  return (arm) => sets.every((names) => names.has(arm));
}

// A chart is drawn once it is unfolded, since a report has one for every point. They are drawn one at a time,
// the nearest first, so that the page answers meanwhile.
async function draw() {
  const main = document.querySelector("main"), distance = (box) => Math.abs(box.getBoundingClientRect().top);
  const due = () => [...main.querySelectorAll(".chart:not([data-drawn], details:not([open]) *, [data-out] *)")];
  if (main.ariaBusy) return;
  main.ariaBusy = "true";
  for (let box; ([box] = due().sort((a, b) => distance(a) - distance(b))).length; ) {
    box.dataset.drawn = "";
    await drawChart(box, passesBut).catch(console.error);
    await new Promise((resume) => setTimeout(resume));
  }
  main.ariaBusy = null;
}

function applyFilter() {
  const passes = passesBut(), count = filter.querySelector("output"), points = JSON.parse(count.dataset.names);
  for (const part of document.querySelectorAll("[data-arm], [data-arms]")) {
    const names = part.dataset.arms ? JSON.parse(part.dataset.arms) : [part.dataset.arm];
    part.toggleAttribute("data-out", !names.some(passes));
  }
  hideEmptyGroups();
  count.value = `${points.filter(passes).length} of ${points.length} points`;
  for (const box of document.querySelectorAll(".chart")) delete box.dataset.drawn;
  draw();
}

async function copy(button) {
  const text = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(text.textContent);
    button.textContent = "Copied";
  } catch {
    // A page that is served over plain HTTP has no clipboard.
    getSelection().selectAllChildren(text);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

for (const heading of document.querySelectorAll("section[id] > h2")) {
  const link = element("a", heading.textContent);
  link.href = `#${heading.parentElement.id}`;
  document.querySelector("nav").append(link);
}
document.querySelectorAll("table:has(thead)").forEach(makeSortable);
document.addEventListener("click", ({ target }) => {
  if (target.matches(".copy")) copy(target);
  if (target.matches(".unfold")) target.setAttribute("aria-expanded", target.getAttribute("aria-expanded") !== "true");
});
document.addEventListener("pointerdown", () => (tip.hidden = true), true);
document.addEventListener("toggle", draw, true);
filter.addEventListener("change", applyFilter);
applyFilter();
