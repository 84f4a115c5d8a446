// Shows only the tool rows that contain every search term. Hidden rows keep their values.

document.getElementById("tool-search").addEventListener("input", ({ target }) => {
  const terms = target.value.toLowerCase().match(/\S+/g) ?? [];
  const rows = [...document.querySelectorAll(".tool-row")];
  for (const row of rows) {
    const text = row.querySelector("label").textContent.toLowerCase();
    row.hidden = !terms.every((term) => text.includes(term));
  }
  const matchCount = rows.filter((row) => !row.hidden).length;
  document.getElementById("tool-search-status").textContent = terms.length
    ? `Showing ${matchCount} of ${rows.length} tools. Hidden tools keep their settings.`
    : "";
});
