"""A small ontology in OBO format. Its ids and definitions are made up, and are not the Cell Ontology's."""

OBO_TEXT = r"""format-version: 1.2
data-version: releases/toy

[Term]
id: CL:1
name: cell

[Term]
id: CL:2
name: monocyte
def: "A \"wandering\" cell of the blood." [toy]
is_a: CL:1 ! cell

[Term]
id: CL:3
name: CD16-positive monocyte
is_a: CL:2 {is_inferred="true"} ! monocyte

[Term]
id: CL:4
name: CD16-negative monocyte
is_a: CL:2 ! monocyte

[Term]
id: CL:5
name: natural killer cell
is_a: CL:13 ! lymphocyte

[Term]
id: CL:6
name: cycling natural killer cell
is_a: CL:5 ! natural killer cell

[Term]
id: CL:7
name: renal fibroblast
relationship: BFO:0000050 UBERON:1 ! part of kidney
is_a: CL:1 ! cell

[Term]
id: CL:8
name: pulmonary fibroblast
relationship: BFO:0000050 UBERON:2 ! part of lung
is_a: CL:1 ! cell

[Term]
id: CL:9
name: erythrocyte
synonym: "red blood cell" EXACT []
is_a: CL:1 ! cell

[Term]
id: CL:10
name: obsolete killer monocyte
is_obsolete: true
replaced_by: CL:2

[Term]
id: CL:11
name: B cell
synonym: "B lymphocyte" EXACT []
is_a: CL:13 ! lymphocyte

[Term]
id: CL:12
name: pancreatic alpha cell
is_a: CL:1 ! cell

[Term]
id: CL:13
name: lymphocyte
subset: blood_and_immune_upper_slim
is_a: CL:1 ! cell

[Term]
id: CL:14
name: alpha-beta T cell
is_a: CL:15 ! T cell

[Term]
id: CL:15
name: T cell
is_a: CL:13 ! lymphocyte

[Term]
id: UBERON:1
name: kidney

[Typedef]
id: part_of
name: part of
"""
