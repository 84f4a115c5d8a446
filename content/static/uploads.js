// Validates the total file size before upload. The server also enforces the limit.

const input = document.querySelector("[data-max-bytes]");
input?.addEventListener("change", () => {
  const limit = Number(input.dataset.maxBytes);
  const size = [...input.files].reduce((sum, file) => sum + file.size, 0);
  input.setCustomValidity(size > limit ? `The total size exceeds ${limit >> 20} MB.` : "");
  input.reportValidity();
});
