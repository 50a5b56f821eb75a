// Assembles the panel and docks it in cellxgene's page.

import { App } from "./app.js";
import * as viewer from "./cellxgene.js";
import { createButton, h, openDialog } from "./dom.js";
import { installFocusRecovery, installPanelShortcuts, PANEL_SHORTCUT } from "./frame/keyboard.js";
import { createJobList, createMessageArea, createNoticeList } from "./frame/notifications.js";
import { createSplitter } from "./frame/splitter.js";
import { createTabs } from "./frame/tabs.js";
import analyseTab from "./tabs/analyse.js";
import knockoutTab from "./tabs/knockout.js";
import layersTab from "./tabs/layers.js";
import phcTab from "./tabs/phc.js";
import reviewTab from "./tabs/review.js";
import { createLegend } from "./views/legend.js";

const TABS = [phcTab, knockoutTab, analyseTab, reviewTab, layersTab];

function loadStyles() {
  return new Promise((resolve) => {
    const href = new URL("panel.css", import.meta.url);
    document.head.append(h("link", { rel: "stylesheet", href, onload: resolve }));
  });
}

/** @param {Api.Status["links"]} links */
function createPortalLinks({ portal, curate }) {
  return h(
    "nav.cp-portal",
    {},
    curate && h("a", { href: curate }, "Curate"),
    portal && h("a", { href: portal }, "All datasets"),
  );
}

/** @param {string} reason */
function openReloadDialog(reason) {
  const reloadButton = createButton("Reload", () => location.reload(), { variant: "primary" });
  openDialog("This page is out of date", [h("p", {}, reason), h("div.cp-row.cp-end", {}, reloadButton)]);
}

async function startPanel() {
  const [layout] = await Promise.all([viewer.connectToViewer(), loadStyles()]);
  const app = new App();
  const content = h("div.cp-content", { id: "cp-content" });
  const toggleButton = h(
    "button.cp-toggle",
    { "aria-controls": content.id, title: `${PANEL_SHORTCUT} moves the focus here` },
    "Plasticity",
  );
  const attributes = { id: "cellplasticity", "aria-label": "Plasticity" };
  const panel = h("aside.cp", attributes, createSplitter(layout), toggleButton, content);

  /** @param {boolean} isOpen */
  function setOpen(isOpen) {
    toggleButton.ariaExpanded = String(isOpen);
    content.hidden = !isOpen;
    layout.setOpen(isOpen);
  }

  toggleButton.onclick = () => setOpen(Boolean(content.hidden));
  layout.dock(panel);
  setOpen(true);
  installFocusRecovery(panel);
  installPanelShortcuts(() => {
    setOpen(true);
    /** @type {HTMLElement} */ (content.querySelector(".cp-tab[aria-selected=true]") ?? toggleButton).focus();
  });
  content.append(createMessageArea(app));
  viewer.installSaveGuard((reason) => {
    setOpen(true);
    app.showMessage(`Your last change was not saved. ${reason}`, "reload");
  });
  addEventListener("cp-other-dataset", (event) => openReloadDialog(event.detail), { once: true });
  await app.runAction(async () => {
    await app.refresh();
    layout.dock(createLegend(app));
    toggleButton.after(createPortalLinks(app.status.links));
    content.prepend(...createTabs(app, TABS), createJobList(app), createNoticeList(app));
    app.watchServer();
  });
  panel.dataset.ready = "";
}

startPanel();
