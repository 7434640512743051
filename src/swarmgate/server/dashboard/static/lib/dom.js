// Building and changing elements. Names come from callers, so they reach the page only as text nodes, through here.

import { NONE } from "./format.js";

/** A property with a hyphen in its name is an attribute. Children that are null, undefined or false are left out. */
export function el(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name.includes("-")) element.setAttribute(name, value);
    else element[name] = value;
  }
  element.append(...present(children));
  return element;
}

/** A child that would look the same is left alone, and so keeps its focus, its selection and a click under way. */
export function setChildren(parent, ...children) {
  const wanted = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  const shown = [...parent.childNodes];
  wanted.forEach((child, index) => {
    if (!shown[index]) parent.append(child);
    else if (!shown[index].isEqualNode(child)) shown[index].replaceWith(child);
  });
  for (const extra of shown.slice(wanted.length)) extra.remove();
}

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export const card = (title, ...children) => el("section", { className: "card" }, el("h2", {}, title), ...children);

export const muted = (text) => el("span", { className: "muted" }, text);

/** A name in a table's cell, which may cut it short. Its tooltip has it whole. */
export const named = (text) => el("span", { title: text }, text || NONE);

function present(children) {
  return children.flat().filter((child) => child !== null && child !== undefined && child !== false);
}
