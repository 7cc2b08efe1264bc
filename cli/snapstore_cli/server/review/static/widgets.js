// Buttons, notices, toasts and dialogs.

import { el } from "./dom.js";
import { state, update } from "./state.js";
import { count } from "./words.js";

/** A failure of `action` becomes a toast. A disabled button can keep the focus.
 * Unless it `canRepeat`, it ignores the second click of a double click: the first may have been on another button. */
export function button(
  label,
  action,
  { kind = "", isDisabled = false, canRepeat = false, ...properties } = {},
) {
  async function onclick({ detail }) {
    if (isDisabled || (detail > 1 && !canRepeat)) return;
    try {
      await action();
    } catch (error) {
      update({ toast: { error } });
    }
  }
  // The first click may have opened a field. Without the focus there, typed letters would act as shortcuts.
  const onmousedown = (event) => void (event.detail > 1 && event.preventDefault());
  const own = { type: "button", ariaDisabled: isDisabled, onclick, onmousedown };
  return el(`button.${kind}`, { ...own, ...properties }, label);
}

export const badge = (text, kind = "") => el(`span.badge.${kind}`, text);

export const empty = (title, ...detail) => el("div.empty", el("h2", title), el("p", detail));

export const loading = () => el("p.loading.pending.dim", "Loading…");

/** Shows what stands between backticks as code. */
export const prose = (text) => text.split("`").map((part, index) => (index % 2 ? el("code", part) : part));

export const notice = (kind, text, ...controls) => el(`div.notice.${kind}`, el("span", text), controls);

export const problem = ({ message, hint }) =>
  el("div.notice.bad", { role: "alert" }, message, hint && el("p.dim", prose(hint)));

const observer = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      observer.unobserve(target);
      target.load();
    }
  },
  { rootMargin: "600px" },
);

/** Stands for content that `load` brings when it comes near the screen, or when a key moves to it. */
export const placeholder = (key, load) =>
  el("p.loading.pending.dim", { key, load, onMount: (element) => observer.observe(element) }, "Loading…");

/** A failure is about the state that followed it, which `seen` names. It goes once that has changed. */
export function dropOutdatedFailure(seen) {
  if (seen && state.toast?.error && (state.toast.seen ??= seen) !== seen) state.toast = null;
}

export function toast() {
  const { busy, toast: shown } = state;
  if (busy && !state.dialog) {
    const { phase, files, total_files } = busy.progress ?? {};
    const far = total_files && `${phase} ${files.toLocaleString("en")} of ${count(total_files, "file")}`;
    const bar = el("progress", total_files ? { key: "known", max: total_files, value: files } : {});
    return el("div.toast", el("span", busy.label, "… ", el("span.dim", far || phase)), bar);
  }
  const dismiss = button("Dismiss", () => update({ toast: null }));
  return (
    shown &&
    el("div.toast", shown.error ? problem(shown.error) : el("span", shown.message), shown.offer, dismiss)
  );
}

/** Resolves to the value of the button that the user chooses, or to null.
 * `choices` are pairs of a label and a value. The first is the main one. */
export function choose(title, content, choices = []) {
  state.dialog?.close(null);
  const opener = document.activeElement;
  return new Promise((resolve) => {
    const close = (value) => {
      document.querySelector("dialog")?.close();
      opener.focus({ preventScroll: true });
      update({ dialog: null });
      resolve(value);
    };
    update({ dialog: { title, content, choices, close, key: crypto.randomUUID() } });
  });
}

export function dialog() {
  if (!state.dialog) return null;
  const { title, content, choices, close, key } = state.dialog;
  const submit = (event) => {
    if (event.key !== "Enter" || !event.target.matches("input")) return;
    event.preventDefault();
    close(choices[0][1]);
  };
  return el(
    "dialog",
    {
      key,
      ariaLabel: title,
      onMount: (box) => box.showModal(),
      oncancel: () => close(null),
      onkeydown: submit,
    },
    el("h2", title),
    el("div.content", typeof content === "function" ? content() : content),
    el(
      "div.actions",
      choices.map(([label, value], index) =>
        button(label, () => close(value), { kind: index ? "" : "primary" }),
      ),
      button(choices.length ? "Cancel" : "Close", () => close(null)),
    ),
  );
}
