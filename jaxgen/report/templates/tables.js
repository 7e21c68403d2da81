// Sorts a table by the column whose header is clicked, and filters its rows by the search box above it.
for (const table of document.querySelectorAll(".hits table")) {
  const body = table.tBodies[0];
  const rows = [...body.rows];
  table.closest(".hits").querySelector("input").addEventListener("input", (event) => {
    const query = event.target.value.trim().toLowerCase();
    for (const row of rows) row.hidden = ![...row.cells].some((cell) => cell.textContent.toLowerCase().includes(query));
  });
  const headers = [...table.tHead.rows[0].cells];
  headers.forEach((header, column) => header.addEventListener("click", () => {
    const sign = header.ariaSort === "ascending" ? -1 : 1;
    for (const other of headers) other.ariaSort = null;
    header.ariaSort = sign > 0 ? "ascending" : "descending";
    const getText = (row) => row.cells[column].textContent;
    const getNumber = (row) => parseFloat(getText(row).replace(/[,<]/g, "").replace("∞", "Infinity"));
    const compareNumbers = (a, b) => isNaN(a) - isNaN(b) || sign * (a - b) || 0;
    rows.sort(header.classList.contains("n")
      ? (a, b) => compareNumbers(getNumber(a), getNumber(b))
      : (a, b) => sign * getText(a).localeCompare(getText(b), undefined, { numeric: true }));
    body.append(...rows);
  }));
}
