// Describes elements, and changes the document to match. An element that stays keeps its focus and its text.
// Every string becomes a text node, so no name or content is ever read as markup.

// The user changes these too, so they are compared with the element and not with its last description.
const USER_PROPERTIES = new Set(["checked", "indeterminate", "value"]);

class Described {
  constructor(fields) {
    Object.assign(this, fields);
  }
}

/** `selector` is such as "p.dim". A leading object holds properties. False, null and "" are left out.
 * The property `key` tells siblings apart, and `onMount` gets the element once it is in the document. */
export function el(selector, ...children) {
  const { key, ...properties } = children[0]?.constructor === Object ? children.shift() : {};
  const [tag, ...classes] = selector.split(".");
  properties.className = classes.join(" ").trim();
  return new Described({ tag, key, properties, children });
}

/** An element that `describe` is asked for again only when one of `inputs` is another value. */
export const memo = (inputs, describe) => new Described({ tag: "memo", inputs, describe });

const drawn = new WeakMap();

export function draw(parent, children) {
  const mounted = [];
  drawChildren(parent, children, mounted);
  for (const element of mounted) element.onMount(element);
}

/** Without a key, a child is known by its place, which children that are left out keep too. */
function keyed(children, place = "", found = new Map()) {
  children.forEach((child, index) => {
    if (Array.isArray(child)) keyed(child, `${place}${index}.`, found);
    else if (child || child === 0) {
      const key = `${child.tag} ${child.key === undefined ? place + index : `=${child.key}`}`;
      found.set(found.has(key) ? `${key} ${place}${index}` : key, child);
    }
  });
  return found;
}

function drawChildren(parent, children, mounted) {
  const [before, now] = [drawn.get(parent) ?? new Map(), keyed(children)];
  for (const [key, { node }] of before) if (!now.has(key)) node.remove();
  let next = parent.firstChild;
  for (const [key, child] of now) {
    const made = drawChild(child, before.get(key), mounted);
    now.set(key, made);
    if (made.node === next) next = next.nextSibling;
    else parent.insertBefore(made.node, next);
  }
  drawn.set(parent, now);
}

function drawChild(child, before, mounted) {
  if (!(child instanceof Described)) {
    const node = before?.node ?? new Text();
    if (node.data !== `${child}`) node.data = child;
    return { node };
  }
  if (before && child.inputs?.every((input, index) => input === before.inputs[index])) return before;
  const { tag, properties, children } = child.describe?.() ?? child;
  const node = before?.node ?? document.createElement(tag);
  drawChildren(node, children, mounted);
  for (const name in before?.properties) if (!(name in properties)) node[name] = null;
  for (const [name, value] of Object.entries(properties)) {
    const present = USER_PROPERTIES.has(name) ? node[name] : before?.properties[name];
    if (value !== present && (before || value !== "")) node[name] = value;
  }
  if (!before && properties.onMount) mounted.push(node);
  return { node, properties, inputs: child.inputs };
}
