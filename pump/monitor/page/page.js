// The server renders every page. This keeps one up to date, holds the login, and sends the actions.

const INTERVAL = 2000;
const REST = 30; // times as long as an answer took, so that an open page costs pump little
const PATIENCE = 60000;
const STORED = `pump login ${new URL(".", location)}`;

const element = (id) => document.getElementById(id);
let whole = false; // whether to search everything, however long that takes
let timer, fading, latest;

function say(id, text) {
  element(id).textContent = text;
  element(id).hidden = !text;
}

function report(text, failed) {
  say("outcome", text);
  element("outcome").className = failed ? "bad" : "";
  clearTimeout(fading);
  fading = setTimeout(() => say("outcome", ""), failed ? 20000 : 6000);
}

// The token is not a cookie, which every other server on this host would get too.
async function ask(url, options = {}) {
  const token = localStorage.getItem(STORED);
  const headers = { ...options.headers, ...(token && { "X-Pump-Token": token }) };
  const response = await fetch(url, { ...options, headers }).catch((error) => {
    throw new Error(error.name === "TimeoutError" ? "pump has not answered for a minute." : "pump cannot be reached. It may be stopped.");
  });
  if (!response.headers.has("X-Pump")) {
    throw new Error(`Something in front of pump answered with status ${response.status}.${response.status >= 500 ? " pump may be stopped." : ""}`);
  }
  if (response.status === 500) throw new Error("pump has failed to answer this: see its log.");
  if (response.headers.get("Content-Type").startsWith("text/plain")) throw new Error(await response.text());
  return response;
}

// Only what has changed is replaced, so that focus, typing and selected text stay.
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || old.nodeType !== Node.ELEMENT_NODE) return old.replaceWith(fresh);
  // A button with the focus must not come to mean another item.
  if (old.dataset.arguments !== fresh.dataset.arguments) return old.replaceWith(fresh);
  for (const { name } of [...old.attributes]) if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const [before, after] = [[...old.childNodes], [...fresh.childNodes]];
  after.forEach((child, place) => (before[place] ? patch(before[place], child) : old.append(child)));
  before.slice(after.length).forEach((child) => child.remove());
}

function show(html) {
  const fresh = new DOMParser().parseFromString(html, "text/html");
  document.title = fresh.title;
  patch(element("page"), fresh.getElementById("page"));
  if (localStorage.getItem(STORED) && !element("page").dataset.user) {
    localStorage.removeItem(STORED);
    report("Your login is over, or its link was not valid. `pump console` prints a new one.", true);
  }
}

async function refresh(longestWait = PATIENCE) {
  clearTimeout(timer);
  const began = (latest = performance.now());
  const url = new URL(location);
  if (whole) url.searchParams.set("whole", "1");
  let wait = INTERVAL;
  try {
    const html = await (await ask(url, { signal: AbortSignal.timeout(PATIENCE) })).text();
    if (began !== latest) return;
    wait = Math.min(longestWait, Math.max(INTERVAL, REST * (performance.now() - began)));
    show(html);
    say("lost", "");
    if (!whole && document.querySelector("[data-whole]")) [whole, wait] = [true, 0];
  } catch (error) {
    if (began !== latest) return;
    document.title = "pump: no answer";
    say("lost", `${error.message} What follows is old.`);
  }
  if (!document.hidden) timer = setTimeout(refresh, wait);
}

async function post(path, values) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(values) };
  const answer = await (await ask(`api/actions/${path}`, options)).json();
  if (answer.error) throw new Error(answer.error);
  return answer;
}

function confirmed(question, button) {
  const dialog = document.querySelector("dialog");
  say("question", question);
  say("subject", button.dataset.confirm);
  say("confirm", button.textContent);
  element("confirm").className = button.className;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true }));
}

async function act(pressed) {
  const button = pressed.cloneNode(true); // the page may change meanwhile
  const { action } = button.dataset;
  let values = { ...JSON.parse(button.dataset.arguments), ...(pressed.form && Object.fromEntries(new FormData(pressed.form))) };
  try {
    if ("confirm" in button.dataset) {
      const preview = await post(`${action}/preview`, values);
      if (!preview.count) return report("Nothing matches any more.");
      if (!(await confirmed(preview.text, button))) return;
      values = preview.arguments;
    }
    report("Working…");
    report((await post(action, values)).text);
  } catch (error) {
    report(error.message, true);
  }
  refresh(INTERVAL / 2); // its effects come a moment later
}

// The link has its token after "#", so that it reaches no proxy's log.
function logIn() {
  const token = new URLSearchParams(location.hash.slice(1)).get("login");
  if (token === null) return;
  localStorage.setItem(STORED, token.replace(/[^\w.=-]/g, ""));
  history.replaceState(null, "", location.pathname + location.search);
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-action]") && (target.form?.reportValidity() ?? true)) act(target);
  if (target.matches("[data-logout]")) {
    localStorage.removeItem(STORED);
    refresh();
  }
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
addEventListener("hashchange", () => (logIn(), refresh()));

logIn();
whole = Boolean(document.querySelector("[data-whole]"));
timer = setTimeout(refresh, whole || localStorage.getItem(STORED) ? 0 : INTERVAL);
