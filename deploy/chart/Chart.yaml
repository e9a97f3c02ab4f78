apiVersion: v2
name: petveil
description: Audit and deface a PET/CT cohort on a schedule, on Dask workers, watched in Prefect's UI
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.29.0-0"
