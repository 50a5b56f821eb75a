// The tab bar and the tab pages.

import { h } from "../dom.js";
import { requireDefined } from "../errors.js";

/**
 * Returns the tab bar and the container of the pages, with the first tab open. A tab is created when it first opens.
 * @param {Panel.App} app
 * @param {Panel.TabDefinition[]} definitions
 */
export function createTabs(app, definitions) {
  /** @type {Map<Panel.TabId, {tab: Panel.Tab, page: HTMLElement}>} */
  const instances = new Map();
  let activeId = definitions[0].id;
  const pageContainer = h("div.cp-body");
  const buttons = definitions.map(({ id, title }) => {
    const attributes = { role: "tab", id: `cp-tab-${id}`, "aria-controls": `cp-${id}`, onclick: () => openTab(id) };
    return h("button.cp-tab", attributes, title);
  });

  /** @param {Panel.TabId} id */
  function createInstance(id) {
    const definition = definitions.find((candidate) => candidate.id === id);
    const tab = requireDefined(definition, `tab "${id}"`).create(app);
    const attributes = { role: "tabpanel", id: `cp-${id}`, tabindex: -1, "aria-labelledby": `cp-tab-${id}` };
    const page = h("div.cp-page", attributes, tab.element);
    instances.set(id, { tab, page });
    pageContainer.append(page);
    return { tab, page };
  }

  /**
   * @param {Panel.TabId} id
   * @param {Panel.TabOptions} [options]
   */
  function openTab(id, options) {
    const { tab } = instances.get(id) ?? createInstance(id);
    activeId = id;
    for (const [pageId, { page }] of instances) page.hidden = pageId !== id;
    definitions.forEach((definition, index) => {
      buttons[index].ariaSelected = String(definition.id === id);
      buttons[index].tabIndex = definition.id === id ? 0 : -1;
    });
    tab.refresh(options);
  }

  /** @param {KeyboardEvent} event */
  function handleKeyDown(event) {
    const activeIndex = definitions.findIndex(({ id }) => id === activeId);
    const targetIndex = { ArrowLeft: activeIndex - 1, ArrowRight: activeIndex + 1, Home: 0, End: -1 }[event.key];
    if (targetIndex === undefined) return;
    event.preventDefault();
    const button = buttons.at(targetIndex % buttons.length);
    button?.focus();
    button?.click();
  }

  app.on("open", ({ tabId, options }) => openTab(tabId, options));
  app.on("layers", () => instances.get(activeId)?.tab.refresh());
  openTab(activeId);
  const tabBar = h("div.cp-tabs", { role: "tablist", "aria-label": "Plasticity", onkeydown: handleKeyDown }, buttons);
  return [tabBar, pageContainer];
}
