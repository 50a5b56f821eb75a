"""Protein families that are in SCENIC's list because they bind DNA on a protein array, but have no regulon."""

import re

_FAMILY_PATTERNS = (
    # Ribosomes, translation, folding and turnover.
    r"M?RP[LS]\d.*|E[EI]F\d.*|SRP\d+|HSP[A-E9].*|DNAJ.*|P4HB|PDIA\d|CANX|CALR|PSM[A-F]\d+|UB[BC]|UBE\d.*|UBXN.*|STUB1",
    # RNA binding, splicing and decay.
    r"HNRNP.*|SNRN?P.*|LSM\d+|RBM.*|RBFOX\d|SF1|SF3.*|U2AF.*|SRRM\d|CELF\d|CPSF\d|CSTF\d|CNOT\d+|D[DH]X\d+|EXOSC\d+",
    r"LARP\d|MSI\d|ESRP\d|MAGOH|NCBP\d|THOC\d|STAU\d|SND1|TIA1|GAR1|DAZAP1|NONO|SFPQ|EWSR1|ILF\d|METTL.*|PUM\d|TSN(AX)?",
    # Metabolism and mitochondria.
    r"ENO\d|PKM2?|TPI1|PGAM\d|GPD\d|GOT\d|ACO\d|ACAA.*|AKR\d.*|ARG\d|CAT|SOD\d|PRDX\d|ODC1|UGP2|NME\d|MTHFD.*|PCK\d",
    r"HADH[AB]|ETF[AB]|SUCLG\d|UQCR.*|CYCS|CYB5.*|CKMT.*|TIMM.*|IVD|NNT|GRHPR|SPR|MSR[AB]\d?|CERS\d|DIABLO|BA[DX]",
    # Signalling, traffic, skeleton, surface and secretion.
    r"RAB\d.*|RAN|YWHA.|MAP\d?K\d+|DUSP\d+|PPP\d.*|PRKAA\d|CSNK.*|TRIB\d|VAMP\d|VPS\d.*|NUP\d+|ZDHHC\d+|TMEM\d+|SLC\d.*",
    r"ANXA\d+|CFL\d|EZR|TAGLN\d?|TMSB.*|HCLS1|KIF\d+|PDLIM\d|NUCB\d|CD\d+A?|KLRG1|PRNP|LTF|IL\d+|TFF\d|FGF\d+|GADD45.",
    # Histones, replication and the polymerases.
    r"HIST\d.*|H1F.*|H2A[FZ].*|HMGB\d|NAP1L\d|HP1BP3|RUVBL\d|SSRP1|RFC\d|POL[DEIR]\d?[A-L]?|RNASEH.*|APEX\d|SMC\d|RAD21",
)
EXCLUDED_PROTEIN_PATTERN = re.compile("|".join(_FAMILY_PATTERNS), re.IGNORECASE)
