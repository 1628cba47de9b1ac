pivot (select monthname(arrived) as month, berth, tonnes from 'landing/calls/*.csv') on berth using sum(tonnes)
