/** The JSON bodies of the routes for Cell Ontology terms and the portals' checklists. */
declare namespace Api {
  interface Term {
    id: string;
    name: string;
    definition: string;
    parents: { id: string; name: string }[];
  }
  interface LabelTerm {
    label: string;
    n_cells: number;
    /** The confirmed term, or else the file's own. */
    term: Term | null;
    is_confirmed: boolean;
    /** Why the label's term is refused. */
    problem: string | null;
    suggestion: Term | null;
    /** What was confirmed before the label or its cells changed. */
    earlier: { label: string; term: Term } | null;
    /** Terms by curator. */
    others: Record<string, Term>;
    evidence: Record<string, string>;
  }
  interface TermList {
    release: string;
    labels: LabelTerm[];
  }
  interface LabelRelation {
    label: string;
    relation: "same" | "broader" | "narrower" | "new" | "undetermined";
    reference_types: string;
    agreement: number | null;
    is_supported: boolean;
    top_call: string;
    top_call_fraction: number;
  }
  interface FieldSource {
    value?: string | null;
    column?: string | null;
    values?: Record<string, string>;
  }
  interface SchemaField {
    choices: string[];
    example: string;
    is_per_cell: boolean;
    source: FieldSource | null;
  }
  interface ChecklistItem {
    name: string;
    title: string;
    status: "ok" | "missing" | "invalid";
    detail: string;
    field: SchemaField | null;
  }
  interface Checklist {
    items: ChecklistItem[];
    columns: string[];
  }
}
