// All text reaches the page as text nodes, so nothing that a model writes is ever markup.

const byId = (id) => document.getElementById(id);
let messages = [];
let running = null;

function add(parent, tag, className, text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
}

async function call(path, options = {}) {
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${byId("key").value}` };
  const response = await fetch(path, { ...options, headers });
  if (response.status === 401) byId("locked").hidden = false;
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
}

async function showModel() {
  const [model] = (await (await call("v1/models")).json()).data;
  byId("locked").hidden = true;
  byId("model").textContent = model.id;
  byId("ranks").replaceChildren();
  for (const rank of model.ranks) add(byId("ranks"), "li", "", rank);
}

async function* chunks(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let held = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) throw new Error("the connection was lost");
    const lines = (held + value).split("\n");
    held = lines.pop();
    for (const line of lines.filter((it) => it.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}

function setRunning(controller) {
  running = controller;
  byId("send").hidden = Boolean(controller);
  byId("stop").hidden = !controller;
}

async function answer(question) {
  const [turns, chat, asked] = [byId("turns"), messages, { role: "user", content: question }];
  add(turns, "article", "user", question);
  const turn = add(turns, "article", "assistant");
  const [thought, text, note] = ["thought", "text", "note"].map((name) => add(turn, "div", name));
  turns.scrollTop = turns.scrollHeight;
  setRunning(new AbortController());

  // Until the usage comes, each chunk counts as a token.
  const start = performance.now();
  let [first, tokens, ending] = [0, 0, ""];
  const speed = () => {
    if (!first) return "";
    const rate = tokens > 1 ? `, ${(((tokens - 1) * 1000) / (performance.now() - first)).toFixed(1)} a second` : "";
    return `${tokens} tokens${rate}, the first after ${((first - start) / 1000).toFixed(2)} s`;
  };
  try {
    const body = JSON.stringify({ messages: [...chat, asked], stream: true, stream_options: { include_usage: true } });
    for await (const chunk of chunks(await call("v1/chat/completions", { method: "POST", body, signal: running.signal }))) {
      const { delta = {}, finish_reason } = chunk.choices[0] ?? {};
      const follows = turns.scrollHeight - turns.scrollTop - turns.clientHeight < 40;
      if (delta.content || delta.reasoning_content) [first, tokens] = [first || performance.now(), tokens + 1];
      if (delta.reasoning_content) thought.append(delta.reasoning_content);
      if (delta.content) text.append(delta.content);
      if (finish_reason === "length") ending = "cut off at the limit";
      tokens = chunk.usage?.completion_tokens ?? tokens;
      note.textContent = speed();
      if (follows) turns.scrollTop = turns.scrollHeight;
    }
  } catch (error) {
    ending = error.name === "AbortError" ? "stopped" : error.message;
    note.classList.toggle("failed", error.name !== "AbortError");
  }
  note.textContent = [speed(), ending].filter(Boolean).join("; ");
  if (text.textContent) chat.push(asked, { role: "assistant", content: text.textContent });
  else if (chat === messages) byId("text").value ||= question;
  setRunning(null);
}

byId("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  const question = byId("text").value;
  if (running || !question.trim()) return;
  byId("text").value = "";
  answer(question);
});
byId("text").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  byId("composer").requestSubmit();
});
byId("stop").addEventListener("click", () => running?.abort());
byId("new").addEventListener("click", () => {
  running?.abort();
  messages = [];
  byId("turns").replaceChildren();
});
const greet = () => showModel().catch((error) => (byId("model").textContent = error.message));
byId("key").addEventListener("change", greet);
greet();
