"""The routes of curation, under /review."""

from flask import Blueprint

from cellplasticity_server.routes.review import curators, export, groups, refit, terms

blueprint = Blueprint("review", __name__, url_prefix="/review")
for module in (groups, curators, terms, refit, export):
    blueprint.register_blueprint(module.blueprint)
