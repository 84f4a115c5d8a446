// Updates the count of selected platform tools when the agent form changes.

const accessList = document.getElementById("access-list");

function updateToolCount() {
  const count = accessList.querySelectorAll("input:checked").length;
  document.getElementById("tool-count").value = `${count} platform tool${count === 1 ? "" : "s"}`;
  document.getElementById("no-tools").hidden = count > 0;
}

accessList.addEventListener("change", updateToolCount);
addEventListener("pageshow", updateToolCount);
