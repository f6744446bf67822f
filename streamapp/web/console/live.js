// Keeps a page current without reloading it, so that the focus stays where it is.
// It ends with the first answer that no longer asks for this script.
"use strict";

const EVERY = 1500;
const PATIENCE = 20000;

function update(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  const alike = shown.cloneNode().isEqualNode(fresh.cloneNode());
  if (alike && shown.childNodes.length === fresh.childNodes.length) {
    [...fresh.childNodes].forEach((child, index) => update(shown.childNodes[index], child));
  } else {
    shown.replaceWith(fresh);
  }
}

const stale = Object.assign(document.createElement("p"), {
  className: "notice bad",
  role: "alert",
  textContent: "The console cannot update this page, so it may be out of date.",
});

async function refresh() {
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE) });
    if (response.redirected) return location.replace(response.url);
    if (response.status >= 500) throw new Error(response.statusText);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    page.querySelectorAll("noscript").forEach((element) => element.replaceChildren());
    stale.remove();
    update(document.querySelector("main"), page.querySelector("main"));
    if (!page.querySelector("script")) return;
  } catch {
    document.querySelector("main").prepend(stale);
  }
  setTimeout(refresh, EVERY);
}

setTimeout(refresh, EVERY);
