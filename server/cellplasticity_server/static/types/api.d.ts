/** The JSON bodies of the HTTP API (docs/reference/routes.md), limited to the keys that the panel reads. */
declare namespace Api {
  /** Parameter values by parameter name. Their schema is `AnnotatorDescription.parameters`. */
  type ParameterValues = Record<string, unknown>;
  type Query = Record<string, string | number | boolean | null | undefined>;
  /** JSON has no NaN, so the server sends an undefined statistic as null. */
  type Statistic = number | null;
  /** Row indices, cell names, or the values to match by column name. */
  type CellSelection = number[] | string[] | Record<string, string[]>;

  interface ErrorResponse {
    error: string;
    /** `error` with form labels in place of parameter names. */
    plain?: string;
    code?: string;
    /** Whether `overwrite` would resolve a name conflict. */
    can_overwrite?: boolean;
  }

  // GET status

  interface Status {
    /** Changes whenever the layers change. */
    revision: string | number;
    dataset: { name: string; n_cells: number };
    /** The name of the default annotate layer. */
    layer: string | null;
    read: AnnotationInputs | null;
    problem: string | null;
    plain_problem: string | null;
    warnings: string[];
    label_columns: string[];
    columns: ObsColumn[];
    annotators: Record<string, AnnotatorDescription>;
    likely_comparison: { condition_key?: string | null; control?: string | null };
    colours: Colours;
    links: { portal: string | null; curate: string | null };
    user: { name: string | null; admin: boolean };
    read_only: boolean;
  }

  interface ObsColumn {
    name: string;
    /** Null for a continuous column, and for a layer's column. */
    levels: string[] | null;
  }

  /** Colours in `#rrggbb` notation. */
  interface Colours {
    sequential: string[];
    diverging: string[];
    missing: string;
  }

  interface Design {
    /** One column, or those of two factors. */
    condition_key?: string | string[] | null;
    control?: string | null;
    covariates?: string[] | null;
    trend_key?: string | null;
    sample_key?: string | null;
    donor_key?: string | null;
  }

  /** The data that an annotate layer was computed from. */
  interface AnnotationInputs extends Design {
    source: "labels" | "reference" | "probabilities";
    label_key: string | null;
    reference_name?: string | null;
    probabilities?: string | null;
    types: string[];
    /** The coarser label levels, by column name. */
    levels?: Record<string, unknown> | null;
    matrix?: string | null;
    matrix_kind?: string | null;
    gene_key?: string | null;
    species?: string | null;
    coverage?: { n_found: number; n_model_genes: number } | null;
    n_cells: number;
    n_genes?: number;
    n_other_features?: number;
    n_unknown?: number;
    n_doublet?: number;
    n_unscored?: number;
  }

  interface ModelQuality {
    classifier?: string | null;
    held_out?: "cells" | "groups" | "nothing" | null;
    accuracy?: Statistic;
    macro_f1?: Statistic;
    log_loss?: Statistic;
    calibration_error?: Statistic;
  }

  interface Annotation {
    read: AnnotationInputs;
    model: ModelQuality;
  }

  // Annotators and their forms

  interface JsonSchema {
    $ref?: string;
    $defs?: Record<string, JsonSchema>;
    anyOf?: JsonSchema[];
    type?: string;
    enum?: unknown[];
    default?: unknown;
    items?: JsonSchema;
    prefixItems?: JsonSchema[];
    minimum?: number;
    maximum?: number;
    "x-kind"?: string;
    "x-resource"?: string;
  }

  interface AnnotatorDescription {
    title: string;
    parameters: JsonSchema & { properties: Record<string, JsonSchema>; required?: string[] };
    fields: Record<string, FieldDisplay>;
  }

  /** How a form displays one parameter. */
  interface FieldDisplay {
    title: string;
    hint: string;
    /** The source of the options: a key of `OptionLists`, "layers:<annotator>", "levels:<parameter>" or "sets". */
    among: string | null;
    /** Labels of enum values. */
    choices: Record<string, string>;
    /** The field is visible only while each of these parameters has a listed value. "*" matches any but null. */
    only_if: Record<string, unknown[]>;
  }

  interface Question {
    annotator: string;
    text: string;
    topic: string;
    /** The parameters outside the collapsed section. */
    asks: string[];
    /** "a|b" is satisfied by either parameter. */
    required: string[];
    fixed: ParameterValues;
    hides: string[];
    suggested: ParameterValues;
    /** A warning for each suggested value that is a guess. */
    guesses: Record<string, string>;
    /** Why the analysis cannot run on this dataset. */
    unavailable: string | null;
  }

  type OptionLists = Record<string, string[] | string[][]> & { types: string[] };

  interface QuestionCatalogue {
    questions: Question[];
    lists: OptionLists;
  }

  // Jobs

  interface JobAccepted {
    job: string;
    layer: string;
  }

  interface Job extends JobAccepted {
    owner: string | null;
    state: "queued" | "running" | "done" | "failed" | "cancelled";
    progress: number;
    message: string;
    /** Whether the layer is usable already, although the job may still run. */
    published: boolean;
    cancelling: boolean;
    /** The error message of a failed job. */
    plain: string | null;
  }

  interface JobList {
    jobs: Job[];
    revision: Status["revision"];
  }

  // Layers

  /** An item of GET layers. */
  interface LayerSummary {
    name: string;
    annotator: string;
    id: string;
    title: string;
    /** An ISO 8601 timestamp. */
    created: string;
    owner: string | null;
    /** What changed since the layer was computed: the dataset, or a layer that it depends on. */
    stale: "dataset" | "refit" | null;
    complete: boolean;
    replaced: boolean;
    deletable: boolean;
    /** Whether this user shows the layer. A column can also be in the sidebar because it was requested. */
    shown: boolean;
    in_sidebar: boolean;
    /** What it is about, such as its gene-set library. It may be empty. */
    subject: string;
    /** Ids of the layer's dependencies, by layer name. */
    builds_on: Record<string, string>;
    /** The columns that the sidebar lists by default. */
    listed: string[];
    parameters: ParameterValues;
    tables: string[];
    /** Titles by figure name. */
    figures: Record<string, string>;
  }

  /** GET layers/<name>. */
  interface Layer extends LayerSummary {
    /** Full column names by short name. */
    columns: Record<string, string>;
    /** The number of keys of each kind of column that is derived on request. Zero means any gene. */
    on_request: Record<string, number>;
    on_request_titles: Record<string, string>;
    note_records: Note[];
    finding: { sentence: string; figure: string | null; colour: (ColumnRequest & { gene?: string }) | null };
    settings: [label: string, value: unknown][];
    /** The parameter values that the user passed explicitly. */
    given: ParameterValues;
    table_titles: Record<string, string>;
    info: LayerInfo;
    provenance: { found?: Record<string, string>; versions?: Record<string, string> };
    annotation: Annotation | null;
  }

  interface AnnotateLayer extends Layer {
    annotation: Annotation;
  }

  /** Each annotator sets a subset of these keys. */
  interface LayerInfo {
    label_key?: string | null;
    cluster_key?: string | null;
    what_changed?: string;
    targets?: string;
    scale?: number | null;
    /** The state of the test against random gene sets. */
    controls?: string;
    n_cells?: number;
    n_changed?: number;
    found?: string[];
    unread?: string[];
    not_expressed?: string[];
    missing?: string[];
  }

  interface Note {
    code: string;
    level: "caution" | "detail";
    plain: string;
    /** The contrast that the note applies to, if not the whole layer. */
    about?: string | null;
  }

  /** Identifies a stored column by `column`, or a derived one by `kind` with `key` or `pair`. */
  interface ColumnRequest {
    column?: string;
    kind?: string;
    key?: string;
    pair?: string[];
  }

  interface FigureOption {
    name: string;
    title: string;
    default: string | null;
    choices: string[] | null;
    several: boolean;
    of_genes: boolean;
  }

  interface FigureDescription {
    caption: string;
    options: FigureOption[];
  }

  // Tables

  interface TableColumn {
    name: string;
    title: string;
    meaning: string;
    numeric: boolean;
    levels?: string[];
  }

  interface TablePage<Row = Record<string, unknown>> {
    columns: TableColumn[];
    rows: Row[];
    total: number;
  }

  /** The row type of each table that the panel interprets, by table name. */
  interface TableRows {
    [name: `comparison_${string}`]: ComparisonRow;
    comparison: ComparisonRow;
    overall: OverallRow;
    samples: SampleRow;
    comparisons: Contrast;
    effects: EffectRow;
    reversal: ReversalRow;
    de: GeneTestRow;
    groups: ClusterRow;
    evidence: EvidenceRow;
    novel_groups: NovelGroupRow;
    headings: HeadingRow;
    heading_comparison: HeadingComparisonRow;
    fate_genes: FateGeneRow;
  }

  interface HeadingRow extends TypePair {
    condition: string;
    towards_a: number;
    towards_b: number;
    heading: number;
    ci_low: number;
    ci_high: number;
    unit: string;
    verdict: string;
  }

  interface HeadingComparisonRow extends TypePair {
    condition: string;
    control: string;
    p_adjusted: number | null;
    unit: string;
    verdict: string;
    reason: string;
  }

  interface FateGeneRow {
    fate: string;
    gene: string;
    rank: number;
  }

  interface TypePair {
    type_a: string;
    type_b: string;
    condition?: string;
    /** Added by the panel to the rows of a coarser level's table. */
    level?: string;
  }

  interface PhcRow extends TypePair {
    condition: string;
    n_cells: number;
    n_hybrid: number;
    phc: Statistic;
    ci_low: Statistic;
    ci_high: Statistic;
    separable?: boolean | null;
    /** Whether the pair's transition holds more unknown cells than counted ones. */
    mostly_unknown?: boolean;
    mixed?: Statistic;
    n_mixed?: number;
    n_unknown?: number;
    n_doublet?: number;
  }

  interface Contrast {
    condition: string;
    control: string;
  }

  interface TestResult {
    difference: Statistic;
    p_adjusted: Statistic;
    verdict: string;
    verdict_code: string;
  }

  interface SampleRow {
    sample: string;
    condition: string;
    trend?: number;
    n_cells: number;
    plasticity_index: Statistic;
    ci_low: Statistic;
    ci_high: Statistic;
  }

  interface ComparisonRow extends TypePair, OverallRow {
    condition: string;
    /** Copied from the pair's `PhcRow` by the panel. */
    mostly_unknown?: boolean;
  }

  /** The test of one term of the design over all pairs. */
  interface OverallRow extends Contrast, TestResult {
    /** Present if the design has two factors or a trend. */
    term?: string;
    /** Added by the panel to the test of a trend: the column per unit of which `difference` is. */
    trendUnit?: string;
    /** What the verdict rests on. Older layers lack it. */
    measure?: "ambiguity" | "mixed";
    type_shift?: Statistic;
    type_shift_p_adjusted?: Statistic;
    unlike_p_adjusted?: Statistic;
    mixed_difference?: Statistic;
    condition: string;
    ci_low: Statistic;
    ci_high: Statistic;
    phc_control: Statistic;
    phc_condition: Statistic;
    standardised_control?: Statistic;
    standardised_condition?: Statistic;
    mixed_control?: Statistic;
    mixed_condition?: Statistic;
    mixed_p_adjusted?: Statistic;
    ambiguity_difference?: Statistic;
    unit: string;
    depth_matched?: boolean;
    caution?: string | null;
  }

  interface EffectRow extends TypePair, TestResult {
    condition: string;
    measure: string;
    before: Statistic;
    after: Statistic;
  }

  interface ReversalRow extends TypePair, Contrast {
    condition: string;
    phc_control: Statistic;
    phc_before: Statistic;
    phc_after: Statistic;
    verdict: string;
  }

  interface GeneTestRow extends Contrast {
    cell_type: string;
    gene: string;
    log_fc: number;
  }

  interface ClusterRow {
    cell_type: string;
    n_cells: number;
    markers: string;
  }

  /** A cluster's row in a label layer that has a model or markers. */
  interface EvidenceRow {
    cluster: string;
    label: string;
    best: string;
    support: number;
    runner_up: string;
    runner_up_support: number;
    /** Why `best` is not the label, or "". */
    reason: string;
    probability?: number;
    subtypes?: string;
    markers?: string;
  }

  interface LabelColumnCheck {
    name: string;
    suggested: boolean;
    /** Whether neither its name nor the expression of its groups indicates cell types. */
    unlike_types: boolean;
  }

  interface NovelGroupRow {
    group: string;
    n_cells: number;
    nearest_type: string;
    markers: string;
    /** The condition that most of its cells are from. */
    condition: string;
  }

  interface Drivers {
    genes: { gene: string; favours: string }[];
    gene_sets: { gene_set: string; favours: string }[];
  }

  // Genes and resources

  interface Gene {
    gene: string;
    id?: string | null;
    /** The gene's name in cellxgene's matrix. */
    in_viewer?: string | null;
  }

  interface GeneMatches {
    found: Gene[];
    missing: { name: string; near: string[] }[];
  }

  interface Resource {
    name: string;
    kind: string;
    origin: string;
  }

  interface GeneSet {
    name: string;
    n_genes: number;
    n_found: number;
  }

  // Review

  interface ReviewGroup {
    group: number;
    kind: "mislabelled" | "unknown" | "doubtful" | "hybrid";
    label: string | null;
    best: string;
    second: string | null;
    suggested: string;
    p_best: Statistic;
    p_second: Statistic;
    p_label: Statistic;
    fit: Statistic;
    n_cells: number;
    rows: number[];
  }

  interface Review {
    layer: string;
    label_key: string | null;
    types: string[];
    groups: ReviewGroup[];
  }

  /** Mean log expression in a review group, and in the two populations named by `sides`. */
  interface GroupMarkers {
    sides: string[];
    genes: { gene: string; first: number; group: number; second: number }[];
  }

  interface CuratorFile {
    name: string;
    /** Whether this page saves to the file. */
    own: boolean;
    columns: string[];
  }

  interface BaseLabels {
    label_key: string | null;
    /** Those of the column's latest decision, or null if it has none. */
    reviewed_label_key: string | null;
    reviewed_layer: string | null;
  }

  interface LabelAssignment {
    rows: number[];
    label: string;
  }

  interface Disagreement {
    rows: number[];
    /** Labels by curator. */
    labels: Record<string, string>;
  }

  interface CuratorComparison {
    /** Counts of labelled cells by curator. */
    decided: Record<string, number>;
    disagreements: Disagreement[];
    /** Labels that the other curators agree on, for cells that this curator has not labelled. */
    agreed: LabelAssignment[];
  }

  type DecisionAction = "accept" | "keep" | "relabel" | "merge";

  interface DecisionRequest extends LabelAssignment {
    action: DecisionAction;
    reason: string;
    column: string;
    layer: string | null;
  }

  interface Decision {
    time: string | null;
    user: string | null;
    action: DecisionAction | "refit";
    label: string | null;
    layer: string;
    layer_id: string;
    /** Comma-separated curator names. */
    file: string;
    reason: string | null;
    n_cells: number;
  }

  interface RefitChanges {
    summary: { measure: string; before: number; after: number }[];
    calls: { before: string; after: string; n_cells: number; n_confident: number }[];
    phc: (TypePair & { before: Statistic; after: Statistic; difference: Statistic })[];
  }
}
