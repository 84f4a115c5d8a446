// Selection of several requests. Each card has its own form, whose edits join the bulk response.

const listCheckboxes = () => [...document.getElementsByName("interrupts")];

document.addEventListener("input", ({ target }) => {
  if (target.closest(".interrupt-card form")) target.form.dataset.edited = "";
});

document.addEventListener("change", ({ target }) => {
  const selectAll = document.getElementById("select-all");
  if (!selectAll) return;
  const checkboxes = listCheckboxes();
  if (target === selectAll) for (const checkbox of checkboxes) checkbox.checked = selectAll.checked;
  const selectedCount = checkboxes.filter((checkbox) => checkbox.checked).length;
  selectAll.checked = selectedCount === checkboxes.length;
  selectAll.indeterminate = selectedCount > 0 && !selectAll.checked;
  document.getElementById("selected-count").textContent = `${selectedCount} of ${checkboxes.length} selected`;
});

document.addEventListener("formdata", ({ target, formData }) => {
  if (target.id !== "bulk-response") return;
  for (const checkbox of listCheckboxes()) {
    const form = checkbox.closest(".interrupt-card").querySelector("form[data-edited]");
    for (const [name, value] of form ? new FormData(form) : []) formData.append(`${checkbox.value}:${name}`, value);
  }
});
