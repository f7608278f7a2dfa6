"""The scores that a sweep's table can show, with their headings. Forecasters' are in percent."""

FORECAST_METRICS = {
    "accuracy": "ACC",
    "sensitivity": "SE",
    "specificity": "SP",
    "auc": "AUC",
    "auc_negative_now": "AUC, negative now",
    **{f"auc_{months}": f"AUC, within {months} months" for months in (12, 24, 60)},
    "average_precision": "Average precision",
}
CAPTION_METRICS = {
    **{f"bleu_{n}": f"BLEU-{n}" for n in range(1, 5)},
    "bleu_avg": "BLEU-avg",
    "cider": "CIDEr",
    "rouge_l": "ROUGE-L",
    "meteor_2005": "METEOR (2005)",
    "exact_match": "Exact match",
    **{f"sentence_bleu_{n}": f"Sentence BLEU-{n}" for n in range(1, 5)},
    "sentence_bleu_avg": "Sentence BLEU-avg",
    "meteor": "METEOR 1.5",
}
USUAL_CAPTION_METRICS = tuple(name for name in CAPTION_METRICS if name != "meteor" and "sentence" not in name)
USUAL_FORECAST_METRICS = ("accuracy", "sensitivity", "specificity", "auc", "auc_negative_now")
