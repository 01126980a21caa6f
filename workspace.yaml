# For `dagster dev`. The config is $SHARDFERRY_CONFIG, or ./shardferry.yaml.
load_from:
  - python_module:
      module_name: shardferry.pipelines.definitions
      attribute: defs
      location_name: shardferry
