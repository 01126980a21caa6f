keyspaces:
  commerce:
    shards:
      # The defaults let the project load where the variables are not set, as in CI.
      "-80": ${COMMERCE_0_URL:-mysql://shardferry@127.0.0.1/commerce_0}
      "80-": ${COMMERCE_1_URL:-mysql://shardferry@127.0.0.1/commerce_1}
  analytics:
    lake: ./lake

workflows:
  to_lake:
    source: commerce
    target: analytics
    tables:
      include: [customers, orders]
    row_filters:
      orders: "status <> 'void'"
