"use strict";

// A route's JSON, or an error with a sentence for the reader. `body` is JSON text.
async function askServer(route, body) {
  const key = sessionStorage.getItem("key");
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(`api/${route}`, { method: body ? "POST" : "GET", headers, body }).catch(() => {
    throw Object.assign(new Error("The server does not answer. If rivalry explore has stopped, start it again."), { mayPass: true });
  });
  const content = await response.json().catch(() => null);
  if (response.ok && content) return content;
  document.getElementById("key").hidden = response.status !== 401;
  const message = {
    401: key ? "That is not the server's API key." : "Give the server's API key.",
    413: `The prompt is too long. ${content?.error?.message ?? ""}`,
  }[response.status];
  const failed = "The server failed. Its terminal says why.";
  throw Object.assign(new Error(message ?? content?.error?.message ?? failed), { mayPass: !content });
}
