// Locates cellxgene's Redux store, React components and layout grid.

import { requireDefined } from "../errors.js";
import { waitMilliseconds } from "../timing.js";

const STARTUP_TIMEOUT_MS = 10 * 60 * 1000;
const STARTUP_POLL_MS = 50;

/**
 * cellxgene's Redux store. It is set by `connectToViewer`.
 * @type {Cellxgene.Store}
 */
export let store;

function getRootFiber() {
  const root = /** @type {Cellxgene.RootElement} */ (document.getElementById("root"));
  return root._reactRootContainer?._internalRoot?.current;
}

/**
 * Returns the first React component, in depth-first order, that has the named method.
 * @template {keyof Cellxgene.Components} Method
 * @param {Method} methodName
 * @param {Cellxgene.Fiber | null | undefined} firstFiber
 * @returns {Cellxgene.Components[Method] | null}
 */
export function findComponent(methodName, firstFiber = getRootFiber()) {
  for (let fiber = firstFiber; fiber; fiber = fiber.sibling) {
    if (fiber.stateNode?.[methodName]) return /** @type {Cellxgene.Components[Method]} */ (fiber.stateNode);
    const descendant = fiber.child && findComponent(methodName, fiber.child);
    if (descendant) return descendant;
  }
  return null;
}

function findStore() {
  /** @type {Cellxgene.Fiber | null | undefined} */
  let fiber = getRootFiber();
  while (fiber && !fiber.memoizedProps?.store) fiber = fiber.child;
  return fiber?.memoizedProps?.store;
}

/**
 * Adds the classes through which styles/frame.css allocates the panel's area in cellxgene's grid.
 * @param {HTMLElement} grid
 * @returns {Panel.Layout}
 */
function createLayout(grid) {
  const sidebar = grid.children[2];
  grid.classList.add("cp-grid");
  sidebar.classList.add("cp-sidebar");
  return {
    dock: (element) => grid.append(element),
    setOpen(isOpen) {
      grid.classList.toggle("cp-open", isOpen);
      // The graph recomputes its size only on this event.
      dispatchEvent(new Event("resize"));
    },
    setSidebarHeight: (pixels) => grid.style.setProperty("--cp-sidebar-height", `${pixels}px`),
    onSidebarContentResize(listener) {
      const content = /** @type {HTMLElement} */ (sidebar.firstElementChild?.firstElementChild);
      new ResizeObserver(() => listener(content.scrollHeight + 2 * content.offsetTop)).observe(content);
    },
  };
}

/** Waits until cellxgene has loaded the dataset and rendered, and resolves to the panel's layout. */
export async function connectToViewer() {
  const deadline = Date.now() + STARTUP_TIMEOUT_MS;
  while (Date.now() < deadline) {
    const candidateStore = findStore();
    const grid = document.querySelector("#root > .container > div[style*='grid']");
    if (candidateStore?.getState().annoMatrix && grid instanceof HTMLElement) {
      store = candidateStore;
      return createLayout(grid);
    }
    await waitMilliseconds(STARTUP_POLL_MS);
  }
  throw new Error("cellxgene did not finish loading.");
}

/**
 * Returns the schemas of all obs columns.
 * @param {Cellxgene.AnnoMatrix} matrix
 */
export const getObsColumns = (matrix) => matrix.schema.annotations.obs.columns;

/**
 * Returns the schema of an obs column, if it exists.
 * @param {Cellxgene.AnnoMatrix} matrix
 * @param {string | null} name
 */
export const findObsColumn = (matrix, name) => (name === null ? undefined : matrix.schema.annotations.obsByName[name]);

/**
 * Returns whether a column comes from a layer.
 * @param {Cellxgene.ColumnSchema} column
 */
export const isComputedColumn = (column) => Boolean(column.layer) && !column.writable;

/** Returns the component that draws the embedding. */
export const getGraphComponent = () => requireDefined(findComponent("handleLassoEnd"), "cellxgene graph component");
