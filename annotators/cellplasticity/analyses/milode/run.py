"""Run `milode`: assign neighbourhoods, run the tests, and assemble the result."""

from collections import defaultdict
from itertools import chain

import numpy as np
import pandas as pd

from cellplasticity.analyses._common.replicates import build_design_cautions
from cellplasticity.analyses.milode import MilodeInfo, MilodeParameters
from cellplasticity.analyses.milode.assignment import (
    NeighbourhoodAssignment,
    assign_neighbourhoods,
    read_membership_matrix,
)
from cellplasticity.analyses.milode.columns import average_over_neighbourhoods, format_contrast_suffix
from cellplasticity.analyses.milode.composition import compute_differential_abundance, count_members
from cellplasticity.analyses.milode.correction import compute_overlap_weights, count_shared_cells
from cellplasticity.analyses.milode.expression import MAX_TESTS, GeneTests, compute_differential_expression
from cellplasticity.analyses.milode.genes import build_gene_tables
from cellplasticity.analyses.milode.hybrids import compute_hybrid_change
from cellplasticity.analyses.milode.preselection import compute_neighbourhood_aucs
from cellplasticity.analyses.milode.samples import (
    build_models,
    encode_samples,
    find_skip_reasons,
    group_by_fit,
    group_by_replicates,
)
from cellplasticity.contract import Context, Notes, Result, scale_progress
from cellplasticity.contract.names import UNKNOWN
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.design import Design
from cellplasticity.dataset.design_summary import summarise_design
from cellplasticity.dataset.term_model import MIN_REPLICATES, TermModel
from cellplasticity.dataset.terms import Term
from cellplasticity.errors import InputError
from cellplasticity.messages import AnalysisRef, Message, ParameterRef
from cellplasticity.numerics.threads import limit_blas_threads
from cellplasticity.plasticity.depth_matching import DEPTH_UNMATCHED, compute_matched_calls

FEW_NHOODS_THRESHOLD = 10


def validate_request(data: Dataset, parameters: MilodeParameters) -> None:
    build_models(Design.from_parameters(data, parameters).validate_columns(), np.ones(data.n_cells, bool))
    if parameters.expression:
        opt_out = ParameterRef("expression", False)
        data.require_counts(Message(t"The test of genes in {AnalysisRef('milode')} (skipped with {opt_out})"))
    if parameters.use_rep:
        data.get_obsm(parameters.use_rep)
    if parameters.nhoods_key:
        read_membership_matrix(data, parameters.nhoods_key)


@limit_blas_threads()
def run_milode(data: Dataset, parameters: MilodeParameters, context: Context) -> Result[MilodeInfo]:
    context.progress(0, "Finding neighbourhoods")
    design = Design.from_parameters(data, parameters)
    models, sample_codes = build_models(design, data.is_usable), encode_samples(design, data.is_usable)
    assignment = assign_neighbourhoods(
        data, parameters, sample_codes, lambda fraction: context.progress(0.3 * fraction, "Finding neighbourhoods")
    )
    builder = _ResultBuilder(design, parameters, context, models, assignment)
    builder.add_abundance()
    if "baseline" in context.layers:
        builder.add_hybrids()
    if parameters.expression:
        builder.add_expression()
    return builder.build_result(int(sample_codes.max()) + 1)


class _ResultBuilder:
    """Accumulates the tables, columns and notes of each test over the terms."""

    def __init__(
        self,
        design: Design,
        parameters: MilodeParameters,
        context: Context,
        models: list[TermModel],
        assignment: NeighbourhoodAssignment,
    ) -> None:
        self.design, self.data, self.parameters, self.context = design, design.data, parameters, context
        self.models, self.assignment, self.members = models, assignment, assignment.members
        self.contrasts = [model.term.sides for model in models]
        self.min_replicates = 1 if parameters.published_test else MIN_REPLICATES
        self.shared_cells = count_shared_cells(self.members)
        self.groups = group_by_replicates(models)
        self.cell_counts: dict[TermModel, np.ndarray] = {}
        for group in self.groups:
            self.cell_counts |= dict.fromkeys(group, count_members(self.members, group[0].cell_codes, len(group[0])))
        self.nhoods = _build_nhood_table(design, assignment)
        self.tables: dict[str, list[pd.DataFrame]] = defaultdict(list)
        self.obs: dict[str, np.ndarray] = {}
        self.arrays: dict[str, np.ndarray] = {}
        self.on_request = {"nhood": [str(nhood) for nhood in self.nhoods.nhood]}
        self.figures = {"neighbourhoods": "Neighbourhood graph", "beeswarm": "Abundance by cell type"}
        self.notes = Notes()
        self.notes.add_detail("neighbourhoods", t"{len(self.nhoods):,} neighbourhoods, on {assignment.source}.")
        self.notes += build_design_cautions(design, self.data.is_usable)
        if design.sample is not None and any(
            len(model) < len(np.unique(design.sample.codes[model.rows])) for model in models
        ):
            self.notes.add_detail("samples_summed", "Samples of one donor are summed, as they are not independent.")
        if len(self.nhoods) < FEW_NHOODS_THRESHOLD:
            self.notes.add_caution(
                "few_neighbourhoods",
                t"So few neighbourhoods give a coarse map and weak tests. Lower {ParameterRef('k')}, or set "
                t"{ParameterRef('order')} to 1.",
            )
        if n_uncovered := int((self.members.getnnz(axis=1) == 0).sum()):
            self.notes.add_detail(
                "cells_outside", f"{n_uncovered:,} cells are in no neighbourhood, and have no values."
            )

    def add_abundance(self) -> None:
        if self.parameters.abundance_weights == "overlap":
            weights = compute_overlap_weights(self.shared_cells)
        else:
            # Duplicate cells have a distance near zero, and would otherwise dominate the weights.
            distances = self.assignment.kth_distances
            weights = 1 / np.where(distances > 1e-3 * distances.mean(), distances, distances.mean() or 1)
        tables: dict[TermModel, pd.DataFrame] = {}
        for models in chain.from_iterable(map(group_by_fit, self.groups)):
            tables |= compute_differential_abundance(self.cell_counts[models[0]], models, weights)
        for model in self.models:
            table = tables[model]
            self._add_nhood_table("abundance", model.term, table, {"abundance": "log_fc"})
            if (table.log_fc.abs() * model.term.span > np.log2(10)).mean() > 1 / 3:
                self.notes.add_caution(
                    "conditions_apart",
                    t"{' and '.join(model.term.sides)} lie apart in much of this space, so a shift in expression, or a "
                    t"batch, shows as a change in abundance. To compare like cells, give an integrated embedding as "
                    t"{ParameterRef('use_rep')}.",
                )

    def add_hybrids(self) -> None:
        baseline, progress = self.context.get_layer("baseline"), scale_progress(self.context.progress, 0.3, 0.33)
        for joint_model in self.models:
            # Depths are matched among the term's own conditions, so only their calls are comparable.
            model = joint_model.select_cells(_encode_cell_sides(joint_model) >= 0)
            sides = _encode_matching_groups(model, self.design)
            calls, matched = compute_matched_calls(baseline, self.data, sides, progress, without_programme=True)
            if not matched and DEPTH_UNMATCHED not in self.notes:
                self.notes.append(DEPTH_UNMATCHED)
            table = compute_hybrid_change(
                self.members,
                self.shared_cells,
                calls.hybrid_or_missing,
                model,
                self.parameters.min_cells,
                self.min_replicates,
            )
            self._add_nhood_table("hybrids", model.term, table, {"hybrid_change": "difference"})

    def add_expression(self) -> None:
        parameters, contrasts = self.parameters, self.contrasts
        # A term's corrections hold a neighbourhoods × genes matrix.
        if len(self.nhoods) * self.data.n_genes > MAX_TESTS:
            raise InputError(
                t"{len(self.nhoods):,} neighbourhoods × {self.data.n_genes:,} genes is over the limit of "
                t"{MAX_TESTS:,} tests. Raise {ParameterRef('k')}, or use {ParameterRef('expression', False)}."
            )
        skip_reasons = {
            model: find_skip_reasons(model, cell_counts >= parameters.min_cells, self.min_replicates)
            for model, cell_counts in self.cell_counts.items()
        }
        aucs = {model: self._preselect_neighbourhoods(model, reasons) for model, reasons in skip_reasons.items()}
        tests, gene_names = self._test_genes(skip_reasons), pd.Index(self.data.genes)
        for contrast_index, model in enumerate(self.models):
            self.context.progress(0.95, "Correcting p-values")
            term, reasons = model.term, tests[model].reasons
            tables = build_gene_tables(tests.pop(model), gene_names, self.shared_cells, parameters)
            counts = tables.counts.assign(**aucs[model], tested=reasons == "", reason=reasons)
            self._add_nhood_table("expression", term, counts, {"n_de": "n_de", "n_specific": "n_specific"})
            self._add_table("de", term, tables.de)
            self._add_table("genes", term, tables.genes)
            self._add_table("modules", term, tables.modules)
            self.arrays[f"modules/{contrast_index}"] = tables.module_log_fc
            suffix = format_contrast_suffix(contrasts, contrast_index)
            for kind, keys in (("log_fc", tables.genes.gene), ("module", tables.modules.module)):
                if len(keys):
                    self.on_request[kind + suffix] = [str(key) for key in keys]
            if reason_counts := pd.Series(reasons[reasons != ""]).value_counts().to_dict():
                breakdown = "; ".join(f"{reason}: {count:,}" for reason, count in reason_counts.items())
                self.notes.add_detail(
                    "not_tested",
                    f"{' against '.join(term.sides)}: genes were not tested in {sum(reason_counts.values()):,} of "
                    f"{len(reasons):,} neighbourhoods ({breakdown}).",
                )
        self.figures |= {"genes": "Genes that change most", "modules": "Gene modules"}
        if parameters.min_auc is not None:
            self.notes.add_caution(
                "preselected", "Neighbourhoods were chosen on the data that test them, so their FDRs are optimistic."
            )

    def build_result(self, n_samples: int) -> Result[MilodeInfo]:
        contrasts = self.contrasts
        if len(contrasts) > 1:
            self.notes.add_detail(
                "first_contrast", f"Columns without a contrast in their name are {' against '.join(contrasts[0])}."
            )
        tables = {name: parts[0] if len(parts) == 1 else pd.concat(parts) for name, parts in self.tables.items()}
        return Result(
            obs=self.obs,
            obsm={"nhoods": self.members},
            tables=tables | {"nhoods": self.nhoods},
            arrays=self.arrays,
            info={
                "contrasts": contrasts,
                "n_nhoods": len(self.nhoods),
                "n_samples": n_samples,
                "design": summarise_design(self.design, self.data.is_usable),
            },
            notes=self.notes,
            figures=self.figures,
            on_request=self.on_request,
        )

    def _test_genes(self, skip_reasons: dict[TermModel, np.ndarray]) -> dict[TermModel, GeneTests]:
        """Test every model, summing the counts once for each group of models that have the same replicates."""
        tests: dict[TermModel, GeneTests] = {}
        bounds = np.linspace(0.35, 0.95, len(self.groups) + 1)
        n_planned = sum(int((reasons == "").sum()) for reasons in skip_reasons.values())
        for index, group in enumerate(self.groups):
            progress = scale_progress(self.context.progress, *bounds[index : index + 2])
            reasons = {model: skip_reasons[model] for model in group}
            tests |= compute_differential_expression(
                self.data, self.members, self.cell_counts[group[0]], reasons, self.parameters, progress, n_planned
            )
        return tests

    def _preselect_neighbourhoods(self, model: TermModel, reasons: np.ndarray) -> dict[str, np.ndarray]:
        """Set `reasons` in place where the AUC is below `min_auc`, and return the `auc` column if `min_auc` is set."""
        if self.parameters.min_auc is None:
            return {}
        aucs = compute_neighbourhood_aucs(
            self.data,
            self.members,
            _encode_cell_sides(model),
            self.parameters.seed,
            lambda fraction: self.context.progress(0.33 + 0.02 * fraction, "Finding perturbed neighbourhoods"),
        )
        reasons[(reasons == "") & (aucs < self.parameters.min_auc)] = "AUC below min_auc"
        return {"auc": aucs}

    def _add_nhood_table(self, name: str, term: Term, table: pd.DataFrame, columns: dict[str, str]) -> None:
        """Add a per-neighbourhood table, and a per-cell column for each {short name: table column} in `columns`."""
        self._add_table(name, term, pd.concat([self.nhoods[["nhood", "cell_type"]], table], axis=1))
        column_suffix = format_contrast_suffix(self.contrasts, self.contrasts.index(term.sides))
        for short_name, column in columns.items():
            self.obs[short_name + column_suffix] = average_over_neighbourhoods(self.members, table[column].to_numpy())

    def _add_table(self, name: str, term: Term, table: pd.DataFrame) -> None:
        if self.design.has_terms:
            names = pd.CategoricalDtype(sorted({model.term.name for model in self.models}))
            table["term"] = pd.Categorical([term.name], dtype=names).repeat(len(table))
        sides = pd.CategoricalDtype(sorted({side for pair in self.contrasts for side in pair}))
        for column, side in zip(("condition", "control"), term.sides, strict=True):
            table[column] = pd.Categorical([side], dtype=sides).repeat(len(table))
        self.tables[name].append(table)


def _encode_cell_sides(model: TermModel) -> np.ndarray:
    """Return, for each cell, 0 if its replicate has a positive sign in the term, 1 if negative, and −1 otherwise."""
    return np.append(pd.Index([1, -1]).get_indexer(model.signs), -1)[model.cell_codes]


def _encode_matching_groups(model: TermModel, design: Design) -> np.ndarray:
    """Return the `sides` of `compute_matched_calls`: groups of equal depth, with programmes found in group 1."""
    if model.term.kind == "contrast":
        return _encode_cell_sides(model)
    if model.term.kind == "trend":
        is_extreme = model.trend_values >= np.quantile(model.trend_values, 0.75)
    else:
        is_extreme = model.conditions == model.term.added[0]
    return np.select([model.cell_codes < 0, is_extreme[model.cell_codes]], [-1, 1], design.group_codes.astype(int) + 2)


def _build_nhood_table(design: Design, assignment: NeighbourhoodAssignment) -> pd.DataFrame:
    """Return each neighbourhood's index cell, size and most frequent cell type."""
    sizes = assignment.members.getnnz(axis=0)
    table = pd.DataFrame(
        {
            "nhood": np.arange(len(sizes)),
            "index_cell": design.data.cell_names[assignment.index_cells].astype(str),
            "index_row": assignment.index_cells,
            "n_cells": sizes,
        }
    )
    labels = design.labels.add_categories(UNKNOWN).fillna(UNKNOWN)
    counts = count_members(assignment.members, labels.codes, len(labels.categories))
    return table.assign(cell_type=labels.categories[counts.argmax(axis=1)], type_share=counts.max(axis=1) / sizes)
