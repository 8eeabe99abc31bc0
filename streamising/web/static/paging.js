// Pagination: a long list shows its first page, and a button adds the next.

import { createAction, html } from "./dom.js";
import { formatInteger } from "./formatting.js";
import { PAGE_SIZE } from "./tuning.js";

/** `pageCounts` has the number of pages to show by list name. Its key `all` overrides the others. */
export const selectPageItems = (listName, items, pageCounts) => items.slice(0, PAGE_SIZE * (pageCounts.all ?? pageCounts[listName] ?? 1));

export const renderMoreButton = (listName, remainingCount) => remainingCount > 0 &&
  html("button", { class: "button show-more", ...createAction("showMore", listName) }, `Show more (${formatInteger(remainingCount)} remaining)`);

export function renderPaged(listName, items, pageCounts, renderItems) {
  const shownItems = selectPageItems(listName, items, pageCounts);
  return html("div", { class: "scroll" }, renderItems(shownItems), renderMoreButton(listName, items.length - shownItems.length));
}
