select 1 as id, 20 as price, '{{ model.name }} {{ model.version }} {{ this.name }}' as who
