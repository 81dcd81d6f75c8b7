"""Graph plugins (`TF_InitGraph`) as optimizer passes."""
