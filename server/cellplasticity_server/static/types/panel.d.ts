/** Types that several of the panel's modules share. */
declare namespace Panel {
  type App = import("../app.js").App;

  /** DOM content. Arrays are flattened, and null, undefined, false and "" are skipped. */
  type Content = Node | string | number | boolean | null | undefined | Content[];

  /** The element type of a selector such as "input.cp-grow". */
  type ElementFor<Selector extends string> = Selector extends `${infer Tag}.${string}`
    ? ElementFor<Tag>
    : Selector extends keyof HTMLElementTagNameMap
      ? HTMLElementTagNameMap[Selector]
      : HTMLElement;

  /** HTML attributes, inline styles under `style`, and event listeners under `on<type>`. */
  interface Attributes<Target = HTMLElement> {
    [name: string]: unknown;
    style?: Partial<CSSStyleDeclaration>;
    onclick?(event: MouseEvent): unknown;
    onmousedown?(event: MouseEvent): unknown;
    onkeydown?(event: KeyboardEvent): unknown;
    onchange?(event: Event & { target: Target }): unknown;
    oninput?(event: Event & { target: Target }): unknown;
    ontoggle?(event: Event & { target: Target }): unknown;
  }

  interface ButtonOptions extends Attributes<HTMLButtonElement> {
    variant?: "primary" | "danger" | "quiet" | "link";
    /** Whether the second click of a double click also runs the action. */
    allowsRepeat?: boolean;
  }

  type SelectOption = string | number | readonly [value: string | number, label: string];

  /** A form control for a value of type `Value`. An empty control has the value undefined. */
  interface Control<Value = unknown> {
    element: HTMLElement;
    getValue(): Value | undefined | Promise<Value | undefined>;
    setValue(value: Value): unknown;
    /** Reloads the options. */
    refresh?(): unknown;
    /** Defined by controls whose `getValue` has side effects. */
    isEmpty?(): boolean;
  }

  interface Suggestion {
    value: string;
    hint?: string | null;
  }

  type SuggestionSource = (search: string) => Promise<Suggestion[]>;

  /** `totalBytes` is null if the response does not state its length. */
  type TransferListener = (receivedBytes: number, totalBytes: number | null) => void;

  type TabId = "phc" | "knockout" | "analyse" | "review" | "layers";

  /** The argument of `Tab.refresh`. Each tab reads its own keys. */
  interface TabOptions {
    /** Phc: whether the design form is expanded. */
    showDesign?: boolean;
    /** Phc: whether the cluster naming page replaces the results. */
    showNaming?: boolean;
    /** Knockout: the genes to fill in. */
    genes?: string[];
    /** Analyse: the text of the question to open, or null for the list. */
    questionText?: string | null;
    /** Analyse: the layer whose parameters to edit. */
    editLayerName?: string;
    /** Layers: the layer to open, or null for the list. */
    layerName?: string | null;
    /** Layers: whether to colour the cells by the opened layer's finding. */
    colourCells?: boolean;
  }

  interface Tab {
    element: HTMLElement;
    refresh(options?: TabOptions): unknown;
  }

  interface TabDefinition {
    id: TabId;
    title: string;
    create(app: App): Tab;
  }

  type MessageKind = "note" | "error" | "reload";

  /** The `detail` of each event that `App` dispatches. */
  interface AppEvents {
    layers: undefined;
    jobs: undefined;
    /** The layer `name` was recomputed as `newName`. They differ for a replaced layer. */
    rerun: { name: string; newName: string };
    message: { text: string; kind: MessageKind };
    open: { tabId: TabId; options?: TabOptions };
  }

  /** Owned by the caller of `createTruncatedList`, so that it can persist across renders. */
  interface TruncationState {
    visibleRowCount: number;
  }

  /** The user's choices in the Phc tab. */
  interface PhcState extends TruncationState {
    view: "Table" | "Heatmap" | "Comparison";
    condition: string | null;
    /** A coarser label level, or undefined for the finest. */
    level: string | undefined;
    isSelectionOnly: boolean;
    pairFilter: string;
    selectedPair: Api.TypePair | null;
    /** The contrast whose pairs the comparison lists, as `formatContrast` gives it. By default, the first. */
    contrast?: string;
    isDesignOpen: boolean;
    /** Undefined until the user chooses. The naming page then opens if the types are cluster numbers. */
    showNaming: boolean | undefined;
  }

  /** What the Phc tab loads for one annotate layer and level. */
  interface PhcData {
    catalogue: Api.QuestionCatalogue;
    layer: Api.AnnotateLayer;
    phcRows: Api.PhcRow[];
    comparisonRows: Api.ComparisonRow[];
    overallRows: Api.OverallRow[];
    sampleRows: Api.SampleRow[];
    novelGroups: Api.NovelGroupRow[];
    /** The `label` layer that the types come from, if any. */
    labelLayer: Api.Layer | null;
  }

  interface ReviewView {
    element: HTMLElement;
    refresh(): unknown;
    onLabelsChange?(): unknown;
  }

  /** Maps values from `low` to `high` onto the gradient through `stops`. */
  interface ColourScale {
    low: number;
    high: number;
    stops: string[];
    missingColour: string;
    /** Legend labels of the low end, the centre and the high end. */
    labels: string[];
    title?: string;
  }

  type Palette = [label: string, colour: string | undefined][];

  /** The computed column that the graph is coloured by. */
  type Colouring = { name: string; scale: ColourScale } | { name: string; palette: Palette };

  /** Controls the panel's area in cellxgene's grid. */
  interface Layout {
    dock(element: HTMLElement): void;
    setOpen(isOpen: boolean): void;
    setSidebarHeight(pixels: number): void;
    onSidebarContentResize(listener: (contentHeight: number) => void): void;
  }
}

interface WindowEventMap {
  /** Dispatched by loader.js when the server rejects this page's dataset id. `detail` is the error message. */
  "cp-other-dataset": CustomEvent<string>;
}
