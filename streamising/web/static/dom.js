// DOM construction and patching. Strings become only text nodes, so no site name is parsed as markup.

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== null && value !== undefined) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export const getElement = (id) => document.getElementById(id);

export const html = (tag, attributes = {}, ...children) =>
  populateElement(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Return the attributes that make a click call the action `name` of main.js with `value`. */
export const createAction = (name, value = null) => ({ "data-action": JSON.stringify([name, value]) });

export const createTextButton = (action, ...children) =>
  html("button", { class: "text-button", ...action }, children);

export const renderParagraph = (text, className) => text && html("p", { class: className }, text);

export const renderPanelHeading = (text, closeAction) =>
  html("div", { class: "toolbar" }, html("h2", {}, text), html("button", { class: "button", ...closeAction }, "Close"));

/** Patch only the differences, so that scrolling, text selection and clicks survive an update. */
export function setContent(id, ...children) {
  const parent = getElement(id);
  const focusedAction = parent.contains(document.activeElement) && document.activeElement.dataset.action;
  patchChildren(parent, html("div", {}, children));
  if (focusedAction && document.activeElement.dataset.action !== focusedAction) {
    const buttons = [...parent.querySelectorAll("button")];
    buttons.find((button) => button.dataset.action === focusedAction)?.focus({ preventScroll: true });
  }
}

function patchChildren(node, template) {
  const newChildren = [...template.childNodes];
  while (node.childNodes.length > newChildren.length) node.lastChild.remove();
  newChildren.forEach((newChild, index) => {
    const oldChild = node.childNodes[index];
    if (!oldChild) node.append(newChild);
    else if (oldChild.nodeName !== newChild.nodeName) oldChild.replaceWith(newChild);
    else if (oldChild.isEqualNode(newChild)) return;
    else if (oldChild.nodeType === Node.TEXT_NODE) oldChild.data = newChild.data;
    else {
      for (const name of oldChild.getAttributeNames()) {
        if (!newChild.hasAttribute(name)) oldChild.removeAttribute(name);
      }
      for (const { name, value } of newChild.attributes) oldChild.setAttribute(name, value);
      patchChildren(oldChild, newChild);
    }
  });
}
