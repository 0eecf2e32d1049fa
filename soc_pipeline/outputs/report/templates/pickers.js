// The menus and sliders. Their choices are kept in the page's address, so that a reload or a link keeps them.
const pickers = new Map([...document.querySelectorAll("[data-picker]")].map((input) => [input.name, input]));

function picked(name) {
  return pickers.get(name)?.value;
}

function pickedLabel(name) {
  const input = pickers.get(name);
  return (input.list?.options[input.value] ?? input.selectedOptions[0]).label;
}

function offers(input, value) {
  return [...(input.list ?? input).options].some((option) => option.value === value);
}

function pick(name, value) {
  const input = pickers.get(name);
  if (!input || !offers(input, value)) return;
  input.value = value;
  input.dispatchEvent(new Event("input", { bubbles: true }));
}

// Whatever is marked as belonging to one choice of a picker shows only for that choice.
function follow(name) {
  for (const node of document.querySelectorAll(`[data-follows="${name}"]`)) {
    node.hidden = node.dataset.choice !== picked(name);
  }
  for (const listing of document.querySelectorAll(`[data-rows-of="${name}"]`)) {
    const rows = [...listing.querySelectorAll("script")].find(({ dataset }) => dataset.choice === picked(name));
    listing.querySelector("tbody").innerHTML = rows?.textContent ?? ""; // the template has escaped users' text
    listing.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
  }
  for (const node of document.querySelectorAll(`[data-names="${name}"]`)) node.textContent = pickedLabel(name);
}

const address = new URLSearchParams(location.search);
for (const [name, input] of pickers) {
  if (offers(input, address.get(name))) input.value = address.get(name);
  follow(name);
  input.addEventListener("input", () => follow(name));
}

let remembering;
addEventListener("input", ({ target }) => {
  address.set(target.name, target.value);
  // Browsers limit how often the address may change, and a slider fires many times a second.
  clearTimeout(remembering);
  const remember = () => history.replaceState(null, "", `?${address}${location.hash}`);
  if (target.list) remembering = setTimeout(remember, 100);
  else remember();
});
