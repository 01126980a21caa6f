type: shardferry.ShardferryComponent

attributes:
  config: shardferry.yaml
  translation:
    key: "raw/{{ name }}"
    group_name: "{{ target }}"
    owners: ["team:data"]
  pools:
    copy: commerce_reads
