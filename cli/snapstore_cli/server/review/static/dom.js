// Builds elements. Every string becomes a text node, so no name or content is ever read as markup.

export const BATCH = 25;

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** `selector` is such as "p.dim". A leading object holds properties. False and null are left out. */
export function el(selector, ...children) {
  const properties = children[0]?.constructor === Object ? children.shift() : {};
  const [tag, ...classes] = selector.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes.filter(Boolean));
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...present(children));
  return element;
}

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export const when = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export const empty = (title, detail) => el("div.empty", el("h2", title), el("p", detail));

export const problem = (error) =>
  el("div.notice.bad", { role: "alert" }, error.message, error.hint && el("p.dim", error.hint));

/** A button that ignores clicks while `action` runs, and shows a failure as a toast. */
export function button(label, action, classes = "") {
  let isBusy = false;
  async function onclick() {
    if (isBusy) return;
    isBusy = true;
    try {
      await action();
    } catch (error) {
      toast(problem(error));
    }
    isBusy = false;
  }
  return el(`button.${classes}`, { type: "button", onclick }, label);
}

export function toast(...content) {
  const close = button("Dismiss", () => fill(byId("toast")));
  fill(byId("toast"), el("div.toast", content, close));
}

/** Resolves to whether the user chose `action`. */
export function dialog(title, content, action) {
  const choices = [
    action && el("button.primary", { value: "yes" }, action),
    el("button", action ? "Cancel" : "Close"),
  ];
  const box = el("dialog", el("h2", title), content, el("div.actions", choices));
  for (const choice of choices.filter(Boolean)) choice.onclick = () => box.close(choice.value);
  document.body.append(box);
  box.showModal();
  return new Promise((resolve) => {
    box.onclose = () => {
      box.remove();
      resolve(box.returnValue === "yes");
    };
  });
}

const onVisible = new WeakMap();
const observer = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      observer.unobserve(target);
      onVisible.get(target)();
    }
  },
  { rootMargin: "600px" },
);

export function whenNearView(element, action) {
  onVisible.set(element, action);
  observer.observe(element);
  return element;
}

/** The elements for the items from `start` on. Each batch is made when the end of the last comes near.
 * The list may have grown by then, so `current` is asked for it again. */
export function inBatches(current, make, start = 0) {
  const [items, next, end] = [current(), start + BATCH, el("div")];
  if (next < items.length) whenNearView(end, () => end.replaceWith(...inBatches(current, make, next)));
  return [...items.slice(start, next).map(make), end];
}

export function reveal(element) {
  element?.focus({ preventScroll: true });
  element?.scrollIntoView();
}
