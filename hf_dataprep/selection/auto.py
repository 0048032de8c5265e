"""Importing this registers DSIR with transformers' Auto classes and pipelines."""

from transformers import AutoConfig, AutoModel
from transformers.pipelines import PIPELINE_REGISTRY

from hf_dataprep.selection.model.configuration_dsir import DSIRConfig
from hf_dataprep.selection.model.modeling_dsir import DSIRModel
from hf_dataprep.selection.model.pipeline import TASK, DSIRPipeline

__all__ = ["DSIRConfig", "DSIRModel"]

AutoConfig.register(DSIRConfig.model_type, DSIRConfig, exist_ok=True)
AutoModel.register(DSIRConfig, DSIRModel, exist_ok=True)
PIPELINE_REGISTRY.register_pipeline(TASK, DSIRPipeline, pt_model=AutoModel, type="text")
