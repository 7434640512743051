// The form that asks for a gateway key.

import { hasKey, keepKey } from "./lib/gateway.js";

const form = document.querySelector("#sign-in");
const field = document.querySelector("#key");
const errorLine = document.querySelector("#sign-in-error");

/** `refusal` is the gateway's answer to the key that was tried, if one was. */
export function askForKey(refusal) {
  // A refusal without any key is worth telling only if a key would not help, as when the host is not allowed.
  const isWorthTelling = refusal && (hasKey() || refusal.status !== 401);
  errorLine.textContent = isWorthTelling ? explained(refusal) : "";
  form.hidden = false;
  field.focus();
  field.select();
}

export const isAskingForKey = () => !form.hidden;

export function hideSignIn() {
  form.hidden = true;
  form.reset();
}

export function onKeyGiven(listener) {
  form.onsubmit = (event) => {
    event.preventDefault();
    errorLine.textContent = "";
    keepKey(field.value.trim().replace(/^bearer\s+/i, ""));
    listener();
  };
}

function explained(refusal) {
  // The gateway's words for an unknown key are meant for programs, and name a header.
  const isUnknown = refusal.message.includes("x-swarmgate-key");
  return isUnknown ? "This gateway does not know that key. It may be mistyped, or have been revoked." : refusal.message;
}
