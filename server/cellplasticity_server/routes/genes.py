"""Routes that search and match the dataset's genes."""

from typing import Any

from flask import Blueprint

from cellplasticity.parameters import Genes
from cellplasticity_server.search import SearchQuery, find_best_matches
from cellplasticity_server.serialization import RequestModel, parse_request
from cellplasticity_server.service import get_current_service

# Each suggestion scans all gene names.
MAX_NAMES_WITH_SUGGESTIONS = 5

blueprint = Blueprint("genes", __name__)


@blueprint.get("/genes")
@parse_request(SearchQuery)
def search_genes(query: SearchQuery) -> list[dict[str, str | None]]:
    """Search genes by part of their symbol or id."""
    data = get_current_service().workspace.data
    genes, ids = data.genes, data.gene_ids
    # Exact matches, which include aliases, come first.
    exact_positions = data.match_genes([query.search]).indices.tolist() if query.search.strip() else []
    positions = dict.fromkeys([*exact_positions, *(find_best_matches(query, genes) or find_best_matches(query, ids))])
    return [
        {"gene": genes[position], "id": ids[position] if ids[position] != genes[position] else None}
        for position in positions
    ]


class GeneMatchRequest(RequestModel):
    genes: Genes


@blueprint.post("/genes")
@parse_request(GeneMatchRequest)
def match_genes(body: GeneMatchRequest) -> dict[str, list[dict[str, Any]]]:
    """Match gene names to the dataset and to the viewer's gene names. Read-only."""
    service = get_current_service()
    data, viewer_names = service.workspace.data, service.host.get_gene_names()
    match = data.match_genes(body.genes)
    viewer_name_by_position = dict(
        zip(data.get_gene_indices(viewer_names)[::-1].tolist(), viewer_names[::-1], strict=True)
    )
    matches = zip(match.matched, match.indices.tolist(), strict=True)
    return {
        "found": [{"gene": gene, "in_viewer": viewer_name_by_position.get(position)} for gene, position in matches],
        "missing": [
            {"name": name, "near": data.find_similar_genes(name) if rank < MAX_NAMES_WITH_SUGGESTIONS else []}
            for rank, name in enumerate(match.missing)
        ],
    }
