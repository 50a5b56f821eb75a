/** The private state of cellxgene 1.3.0's client, limited to what the modules in cellxgene/ use. */
declare namespace Cellxgene {
  type CellValue = string | number | boolean | null;

  interface ColumnSchema {
    name: string;
    type: string;
    writable?: boolean;
    categories?: string[];
    /** Added by our server to computed columns. It changes whenever the column's values change. */
    layer?: string;
    /** Added by our server: whether the column's layer is stale. */
    stale?: boolean;
  }

  interface LayoutSchema {
    name: string;
    dims: string[];
    /** Added by our server to a reference's map. It changes whenever the coordinates change. */
    layer?: string;
  }

  interface Schema {
    layout: { obs: LayoutSchema[]; obsByName: Record<string, LayoutSchema | undefined> };
    annotations: { obs: { columns: ColumnSchema[] }; obsByName: Record<string, ColumnSchema | undefined> };
    /** Added by our server: the revision of the curator's file. */
    annotationsRevision: string;
  }

  interface RowIndex {
    labels(): Iterable<number>;
  }

  interface Dataframe<Value = CellValue> {
    constructor: { empty(rowIndex: RowIndex): Dataframe<Value> };
    dims: [rowCount: number, columnCount: number];
    col(name: string): { asArray(): Value[]; summarize(): { min?: number; max?: number } };
    hasCol(name: string): boolean;
    dropCol(name: string): Dataframe<Value>;
  }

  interface AnnoMatrix {
    schema: Schema;
    nObs: number;
    rowIndex: RowIndex;
    /** Whether this is a subset or a clipped view of `viewOf`. */
    isView: boolean;
    viewOf: AnnoMatrix;
    _cache: { obs: Dataframe; emb: Dataframe<number> };
    _clone(): AnnoMatrix;
    base(): AnnoMatrix;
    fetch(field: "obs", name: string): Promise<Dataframe>;
    fetch(field: "emb", name: string): Promise<Dataframe<number>>;
  }

  type Dimensions = Record<string, object>;

  interface Crossfilter {
    constructor: new (data: Dataframe, dimensions: Dimensions) => Crossfilter;
    dimensions: Dimensions;
    hasDimension(name: string): boolean;
    addDimension(name: string, type: "spatial", ...coordinates: number[][]): Crossfilter;
  }

  interface ObsCrossfilter {
    constructor: new (annoMatrix: AnnoMatrix, crossfilter: Crossfilter) => ObsCrossfilter;
    annoMatrix: AnnoMatrix;
    obsCrossfilter: Crossfilter;
    countSelected(): number;
    allSelectedMask(): Uint8Array;
    allSelectedLabels(): Iterable<number>;
    addObsColumn(schema: ColumnSchema, arrayType: ArrayConstructor, values: string | string[]): ObsCrossfilter;
    setObsColumnValues(name: string, rows: number[], value: string): Promise<ObsCrossfilter>;
  }

  interface UserColours {
    colors: Record<string, number[]>;
    scale(label: string): string;
  }

  interface ColourState {
    colorMode: string | null;
    colorAccessor: string | null;
    userColors?: Record<string, UserColours | undefined>;
  }

  interface LayoutChoice {
    available: string[];
    current: string;
    currentDimNames: string[];
  }

  /** The state slices that refer to columns. Undo snapshots contain them too. */
  interface ColumnSlices {
    annoMatrix: AnnoMatrix;
    obsCrossfilter: ObsCrossfilter;
    categoricalSelection: Record<string, Map<string, boolean>>;
    continuousSelection: Record<string, unknown>;
    colors: ColourState;
  }

  type Snapshot = [sliceName: keyof ColumnSlices, slice: unknown][];

  interface State extends ColumnSlices {
    config: { parameters?: { annotations?: boolean } };
    autosave: { lastSavedAnnoMatrix: AnnoMatrix; error: unknown; obsAnnotationSaveInProgress: boolean };
    genesets: { genesets: Map<string, { genes: Map<string, unknown> }> };
    layoutChoice: LayoutChoice;
    centroidLabels: { showLabels: boolean | null };
    pointDilation: { metadataField: string; categoryField: string };
    "@@undoable/past": Snapshot[];
    "@@undoable/future": Snapshot[];
    "@@undoable/pending": Snapshot | null;
  }

  interface Store {
    getState(): State;
    dispatch(action: { type: string } & Record<string, unknown>): void;
    subscribe(listener: () => void): void;
  }

  /** A node of React's internal component tree. */
  interface Fiber {
    child: Fiber | null;
    sibling: Fiber | null;
    stateNode?: Record<string, unknown> | null;
    memoizedProps?: { store?: Store };
  }

  interface RootElement extends HTMLElement {
    _reactRootContainer?: { _internalRoot?: { current: Fiber } };
  }

  /** React components, by the name of a method that identifies each. */
  interface Components {
    handleLayoutChoiceChange: { handleLayoutChoiceChange(event: { currentTarget: { value: string } }): void };
    handleSubsetReset: { handleSubsetReset(): void };
    needToSaveGenesets: { tick(): void; needToSave(): boolean };
    handleLassoEnd: { updateColorTable(colours?: ColourState, frame?: Dataframe<number>): { rgb: number[][] } };
  }
}
