select takings, doubled(takings) as twice from {{ ref('daily') }}
