// The form that selects a time range. Each selection loads a new page, on which the scroll and the focus are restored.
import { getElement, setText } from "./dom.js";

const STORAGE_KEY = "range-form-view";

const form = getElement("range");
const controls = [...form.querySelectorAll("a, input, button")];
const savedView = JSON.parse(sessionStorage.getItem(STORAGE_KEY));
sessionStorage.removeItem(STORAGE_KEY);

function saveView(focusedControl) {
  const view = { top: form.getBoundingClientRect().top, focusIndex: controls.indexOf(focusedControl) };
  sessionStorage.setItem(STORAGE_KEY, JSON.stringify(view));
}

/** Scrolls the form to where it was on the previous page. Call it again once the content above it has loaded. */
export function restoreScroll() {
  if (savedView) scrollBy(0, form.getBoundingClientRect().top - savedView.top);
}

/** Shows or clears the message beside the dates, and returns whether they are in order. */
function validateDates() {
  const { from, to } = form.elements;
  const isValid = !from.value || !to.value || from.value <= to.value;
  setText(getElement("range-error"), isValid ? "" : "The first date must not be after the second.");
  for (const input of [from, to]) input.setAttribute("aria-invalid", !isValid);
  return isValid;
}

form.addEventListener("change", validateDates);
form.addEventListener("submit", (event) => {
  if (validateDates()) saveView(document.activeElement);
  else event.preventDefault();
});
form.addEventListener("click", (event) => {
  const opensNewTab = event.ctrlKey || event.metaKey || event.shiftKey;
  if (event.target.matches("a") && !opensNewTab) saveView(event.target);
});
// Going back can restore the page with the dates that were typed to leave it.
addEventListener("pageshow", (event) => {
  if (!event.persisted) return;
  form.reset();
  validateDates();
});

controls[savedView?.focusIndex]?.focus({ preventScroll: true });
restoreScroll();
