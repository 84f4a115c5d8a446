// Progressive enhancements shared by all pages. Pages work without this script.

const timeZone = Intl.DateTimeFormat().resolvedOptions().timeZone;
document.cookie = `zone=${timeZone}; path=/; max-age=31536000; samesite=lax`;

// Focus the first invalid field, which may be outside the viewport.
document.querySelector('[aria-invalid="true"]')?.focus();

document.addEventListener("submit", (event) => {
  const message = event.target.dataset.confirm;
  if (message && !confirm(message)) event.preventDefault();
});

// Ignore the second click of a double click: it could start another run or answer the next interrupt.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("form[method=post] button")) event.preventDefault();
});

// A page restored from the back/forward cache needs new idempotency keys for its next submission.
addEventListener("pageshow", ({ persisted }) => {
  if (!persisted) return;
  for (const input of document.getElementsByName("idempotency_key")) input.value += "+";
});

document.addEventListener("click", async ({ target }) => {
  const button = target.closest("[data-copy]");
  if (!button) return;
  const field = button.previousElementSibling;
  field.select();
  await navigator.clipboard?.writeText(field.value);
  button.textContent = navigator.clipboard ? "Copied" : "Selected";
});

// If polling a live region returns 403 or 404, reload to show the error page.
document.addEventListener("htmx:responseError", ({ detail }) => {
  if (detail.elt.matches("[data-live]") && [403, 404].includes(detail.xhr.status)) location.reload();
});

// Show the offline notice on a network error or 5xx response, so that a stale run does not look active.
for (const eventName of ["htmx:sendError", "htmx:beforeOnLoad"]) {
  document.addEventListener(eventName, ({ detail: { elt, xhr } }) => {
    if (elt.matches("[data-live]")) document.getElementById("offline").hidden = xhr.status > 0 && xhr.status < 500;
  });
}

// Arrow keys also fire `change` on a select, so submit a filter automatically only after pointer input.
document.addEventListener("pointerdown", ({ target }) => {
  if (target.matches("form.filters select")) target.onchange = () => target.form.requestSubmit();
});

// Skip polling while the document is hidden or the user is interacting with the live region.
document.addEventListener("htmx:beforeRequest", (event) => {
  const region = event.detail.elt;
  if (!region.matches("[data-live]")) return;
  const selection = getSelection();
  const isInUse =
    region.querySelector(":is(input, textarea):focus, :focus-visible, :active, details[open]") ||
    (!selection.isCollapsed && region.contains(selection.anchorNode));
  if (document.hidden || isInUse) event.preventDefault();
});
