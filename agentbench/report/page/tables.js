// Sorts any table that has a head. A `tr.group` keeps its rows, and a `tr.more` stays under its own.
function sortKey(cell) {
  const text = (cell?.dataset.sort ?? cell?.firstChild?.textContent ?? "").trim();
  const figure = text.replaceAll(",", "").match(/^[✓✗≥≤<>~$\s]*([-+]?\d+(\.\d+)?(e[-+]\d+)?)/);
  return figure ? Number(figure[1]) : text === "-" || !text ? null : text;
}

function inOrder(a, b, sign) {
  if (a === null || b === null) return (a === null) - (b === null); // not observed comes last, either way
  if (typeof a === "number" && typeof b === "number") return sign * (a - b);
  return sign * String(a).localeCompare(String(b), "en", { numeric: true });
}

function makeSortable(table) {
  const body = table.tBodies[0], heads = [...table.tHead.rows[0].cells], groups = [{ head: [], rows: [] }];
  for (const row of body.rows) {
    if (row.matches(".group")) groups.push({ head: [row], rows: [] });
    else if (row.matches(".more")) groups.at(-1).rows.at(-1).push(row);
    else groups.at(-1).rows.push([row]);
  }
  heads.forEach((head, column) => {
    if (!head.textContent.trim()) return;
    const button = element("button", ...head.childNodes);
    head.append(button);
    button.onclick = () => {
      const order = { null: "ascending", ascending: "descending" }[head.getAttribute("aria-sort")];
      for (const other of heads) other.removeAttribute("aria-sort");
      if (order) head.setAttribute("aria-sort", order);
      const sign = order === "ascending" ? 1 : -1, key = ([row]) => sortKey(row.cells[column]);
      const sorted = (rows) => (order ? [...rows].sort((a, b) => inOrder(key(a), key(b), sign)) : rows);
      body.append(...groups.flatMap((group) => [...group.head, ...sorted(group.rows).flat()]));
    };
  });
}

function hideEmptyGroups() {
  for (const head of document.querySelectorAll("tr.group")) {
    let row = head.nextElementSibling;
    while (row?.matches("[data-out]:not(.group)")) row = row.nextElementSibling;
    head.toggleAttribute("data-out", !row || row.matches(".group"));
  }
}
